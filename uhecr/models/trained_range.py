"""The range of showers that a model has seen, and which events lie outside it."""

from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from uhecr.data.schema import Status
from uhecr.data.showers import sensor_positions
from uhecr.physics.reconstruction import fit_shower

_QUANTITIES = ("stations", "zenith", "energy", "s1000")
_BLOCK, _FITTED = 8192, 2048


def _blocks(showers: xr.Dataset) -> list[xr.Dataset]:
    starts = range(0, showers.sizes["event"], _BLOCK)
    return [showers.isel(event=slice(start, start + _BLOCK)) for start in starts]


class TrainedRange(nn.Module):
    """Extremes of multiplicity, zenith angle, energy and S1000 in the training data.

    A network's own output cannot tell that an event is too large, since it flattens at the edge
    of the range. Where a dataset lacks the zenith angle or the energy, the classical fit's zenith
    angle or S1000 is judged in its place.
    """

    low: Tensor
    high: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((len(_QUANTITIES),), torch.inf, dtype=torch.float64))
        self.register_buffer("high", -self.low)

    @property
    def is_empty(self) -> bool:
        """Whether no data have been included."""
        return bool(self.low[0] > self.high[0])

    def limits(self) -> dict[str, tuple[float, float]]:
        """Return the lowest and highest value of each quantity."""
        ends = zip(_QUANTITIES, self.low.tolist(), self.high.tolist(), strict=True)
        return {name: (low, high) for name, low, high in ends if low <= high}

    def include(self, showers: xr.Dataset) -> None:
        """Widen the range to cover ``showers``."""
        # A sample fixes the range of S1000 well enough, and spares fitting the others.
        for k, block in enumerate([showers.isel(event=slice(_FITTED)), *_blocks(showers)]):
            values = self._measure(block, fit=k == 0)
            self.low.copy_(self.low.fmin(self.low.new_tensor(np.fmin.reduce(values))))
            self.high.copy_(self.high.fmax(self.high.new_tensor(np.fmax.reduce(values))))

    def flags(self, showers: xr.Dataset) -> dict[str, Any]:
        """Return the variables ``in_range`` and ``out_of_range``, which names the causes."""
        values = np.concatenate([self._measure(block, fit=False) for block in _blocks(showers)])
        low, high = self.low.cpu().numpy(), self.high.cpu().numpy()
        outside = ((values < low) | (values > high)) & (low <= high)
        outside[:, 3] &= np.isnan(values[:, 2]) | (low[2] > high[2])
        outside[:, 0] |= values[:, 0] == 0
        causes = [", ".join(np.compress(row, _QUANTITIES)) for row in outside]
        reasons = np.array(["untrained"] * len(causes) if self.is_empty else causes)
        return {
            "in_range": ("event", reasons == "", {"long_name": "Within the trained range"}),
            "out_of_range": ("event", reasons, {"long_name": "Quantities outside that range"}),
        }

    def _measure(self, showers: xr.Dataset, fit: bool) -> np.ndarray:
        triggered = showers["status"].values == Status.TRIGGERED
        values = np.full((len(triggered), len(_QUANTITIES)), np.nan)
        values[:, 0] = triggered.sum(axis=1)
        for k in (1, 2):
            if _QUANTITIES[k] in showers:
                values[:, k] = showers[_QUANTITIES[k]].values
        if fit or np.isnan(values[:, 1:3]).any() or bool(self.low[2] > self.high[2]):
            signal = np.where(triggered, showers["signal"].values, 0)
            result = fit_shower(
                sensor_positions(showers), showers["time"], signal, showers["saturated"]
            )
            values[:, 1] = np.where(np.isnan(values[:, 1]), result.zenith, values[:, 1])
            values[:, 3] = result.s1000
        return values
