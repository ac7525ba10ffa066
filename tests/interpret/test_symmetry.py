import numpy as np
import pytest
import torch
import xarray as xr
from torch_geometric.nn import global_add_pool

from uhecr import interpret


def test_equivariance_error_of_a_plain_function(showers):
    def model(graphs):  # the number of stations, and their summed position as a complex number
        summed = global_add_pool(graphs.pos[:, :2], graphs.batch)
        return torch.column_stack([graphs.ptr.diff(), summed])

    error = interpret.equivariance_error(model, showers.isel(event=slice(50)))
    radius = np.hypot(
        *(((showers.status == 1) * showers[axis]).sum("sensor")[:50] for axis in "xy")
    )
    assert error.error[0] == 0
    # A turn by 60° moves a vector by its own length.
    assert np.isclose(np.hypot(*error.by_symmetry[1, 1:]), np.sqrt((radius**2).mean()))


class Lookup(torch.nn.Module):
    """Loses the squared distance of its encodings from the ones it needs."""

    def __init__(self, needed):
        super().__init__()
        self.needed = torch.tensor(needed, dtype=torch.float32)[:, None]
        self.positional_encoding = torch.nn.Parameter(self.needed.clone())

    def loss(self, graphs):
        miss = (self.positional_encoding - self.needed)[graphs.sensor, 0]
        return global_add_pool(miss**2, graphs.batch)


@pytest.mark.parametrize("symmetric", [True, False])
def test_intervention_tells_what_is_used(symmetric, grid, showers):
    model = Lookup(grid.orbit if symmetric else grid.q)
    increase = interpret.encoding_intervention(model, showers).increase_low
    assert (increase > 1e-9).values.tolist() == [not symmetric, not symmetric, True, True]
    assert torch.equal(model.positional_encoding, model.needed) and model.training


def test_accuracy_recovers_planted_errors(rng):
    truth = xr.Dataset({"a": ("event", np.full(5000, 50.0))})
    noise = rng.normal(0.1, 0.2, 5000)
    value = xr.DataArray(50 * np.exp(noise), dims="event", attrs={"distribution": "lognormal"})
    result = interpret.accuracy(xr.Dataset({"a": value, "a_error": 0.1 * value}), truth).squeeze()
    assert result.bias_low < 0.1 < result.bias_high
    assert result.pull_width_low < 2 < result.pull_width_high
