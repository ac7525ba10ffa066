import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_add_pool

from uhecr import data, geometry, interpret, models, plot


def test_agrees_with_plain_captum():
    model, x = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 2)), torch.randn(5, 4)
    ours = interpret.attributions(model, x, 0.5, output=1, tolerance=1e-4)
    assert np.allclose(
        ours.input, IntegratedGradients(model).attribute(x, 0.5, 1).detach(), atol=1e-4
    )


def test_several_inputs_groups_and_an_ignored_input():
    x, y, unused = torch.rand(3, 6, 5, 3)
    inputs = {"x": x, "y": y, "unused": unused, "mask": torch.arange(5) < 4}
    result = interpret.attributions(
        lambda x, y, unused, mask: (
            (x[..., 0] - x[..., 1] + 3 * x[..., 2] + y.sum(-1) ** 2) * mask
        ).sum(1),
        inputs,
        0.0,
        features={"x": ["pair", "pair", "third"]},
    )
    assert np.allclose(result.pair[:, :4], (x[..., 0] - x[..., 1])[:, :4], atol=1e-6)
    assert np.allclose(
        result.contribution.sel(feature="y"), (y.sum(-1) ** 2)[:, :4].sum(1), atol=1e-4
    )
    assert result.importance.sel(feature="unused") == 0


def test_azimuth_may_wrap_anywhere():
    def by_angle(x):
        return torch.deg2rad(x[:, 0]).sin() * x[:, 1]

    x = torch.tensor([[359.0, 1.0], [-1.0, 1.0]])
    result = interpret.attributions(
        by_angle, x, torch.tensor([20.0, 0]), features=["phi", "r"], paths={"phi": 360}
    )
    assert np.allclose(*result.contribution, atol=1e-5)


def test_directions_follow_great_circles_even_to_the_antipode():
    def model(n):
        assert torch.allclose(n.norm(dim=-1), torch.ones(2), atol=1e-5)
        return n[:, 0] ** 3

    ends = torch.tensor(geometry.to_vectors([0, 180], [60, 0]), dtype=torch.float32)
    result = interpret.attributions(
        model, ends, torch.tensor([1.0, 0, 0]), paths={"input": "sphere"}
    )
    assert np.allclose(result.input, [1 / 8 - 1, -2], rtol=0.02)


def test_steps_grow_until_convergence_and_jumps_are_reported():
    x = torch.tensor([[1.0], [2.0]])
    assert (
        interpret.attributions(lambda x: (60 * (x - 0.37)).tanh(), x, 0.0).convergence_error.max()
        < 0.02
    )
    with pytest.warns(UserWarning, match="miss their sum"):
        interpret.attributions(lambda x: x + (x > 0.5), x, 0.0, max_steps=24)


def test_each_graph_of_a_batch_gets_its_own_attributions():
    layer = GCNConv(2, 1)

    def model(graph):
        return global_add_pool(layer(graph.x, graph.edge_index).tanh(), graph.batch)

    graphs = [Data(torch.randn(n, 2), torch.ones(n, n).triu(1).nonzero().T) for n in (4, 3)]
    together = interpret.attributions(model, Batch.from_data_list(graphs), 0.0, tolerance=1e-4)
    alone = [interpret.attributions(model, graph, 0.0, tolerance=1e-4).x for graph in graphs]
    assert np.allclose(together.x, np.concatenate(alone), atol=1e-4)


def test_attention_is_attributed_to_the_feature_that_steers_it():
    def model(x):
        return nn.functional.scaled_dot_product_attention(
            torch.ones_like(x[:, None, :, :1]), x[:, None, :, :1], x[:, None]
        )

    x, chosen = torch.randn(4, 10, 2), np.arange(10) < 3
    result = interpret.attributions(
        model, x, 0.0, output=interpret.AttentionOn(chosen), features=["key", "other"]
    )
    assert np.allclose(result.importance, [1, 0])
    assert np.allclose(result.change, x[..., 0].softmax(1)[:, :3].sum(1) - 0.3, atol=1e-6)


@pytest.mark.parametrize(
    "build", [models.ShowerTransformer, models.HexConvNet, models.EquivariantNet]
)
def test_showers_are_attributed_to_sensors_and_bins(build, grid, showers):
    model, few = build(grid), showers.isel(event=slice(3))
    result = interpret.attributions(model, few, output="energy")
    assert (result.total.notnull() == (few.status == data.Status.TRIGGERED)).all()
    assert np.allclose(
        result.total.sum("sensor"),
        result.change,
        rtol=0.02,
        atol=0.002 * abs(result.change).max().item(),
    )
    plot.hex_map(result.total.isel(event=0))
    plot.trace_attribution(result.trace[0, 1], few.trace[0, 1])


class Picker(nn.Module):
    """Attends to the token with the largest first feature, and returns its second."""

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(30.0))

    def forward(self, x):
        return ((self.sharpness * x[..., :1]).softmax(1) * x).sum(1)[:, 1]


def test_removing_attended_tokens_matters_more_than_random_ones(rng):
    x = torch.randn(200, 20, 2)
    result = interpret.token_removal(Picker(), x, fractions=[0.05])
    assert result.excess_low > 0.7 and result.p_value == 0.001
    noise = interpret.token_removal(Picker(), x, scores=rng.random((200, 20)), fractions=[0.05])
    assert noise.excess_low < 0 < noise.excess_high


def test_token_removal_and_ablation_on_a_dataset(grid, showers):
    model, few = models.ShowerTransformer(grid), showers.isel(event=slice(8))
    model.prepare(showers)
    assert (interpret.token_removal(model, few, fractions=[0.5], draws=1).most_attended > 0).all()
    assert interpret.head_ablation(model, few, metric="loss").effect.shape == (2, 5)


def test_reinitialised_copies_forget_and_leave_the_original(grid):
    model = models.ShowerTransformer(grid)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(1, 1)
    before, state = [p.clone() for p in model.parameters()], torch.get_rng_state()
    fresh = interpret.reinitialised(model)
    assert torch.equal(state, torch.get_rng_state())
    for old, kept, new in zip(before, model.parameters(), fresh.parameters(), strict=True):
        assert torch.equal(old, kept) and not torch.equal(old, new)
    assert fresh.head[0].weight.abs().max() < 0.1
