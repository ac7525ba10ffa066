"""Least squares for a module that has no loss of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

import uhecr
from uhecr._arrays import finite
from uhecr.data.schema import example_dimension, require_variables


class Regression(nn.Module):
    """Fits ``module(batch)`` to some variables, each in units of its spread in ``sample``."""

    spread: Tensor

    def __init__(self, module: nn.Module, targets: Sequence[str], sample: xr.Dataset) -> None:
        super().__init__()
        self.module, self.targets = module, [targets] if isinstance(targets, str) else list(targets)
        spread = self._truth(sample).std(axis=0)
        self.register_buffer("spread", torch.tensor(np.where(spread > 0, spread, 1)).float())

    def _truth(self, dataset: xr.Dataset) -> np.ndarray:
        require_variables(dataset, self.targets, "training")
        columns = (
            dataset[name].transpose(example_dimension(dataset), ...) for name in self.targets
        )
        return np.hstack([finite(f"the target {c.name}", c).reshape(len(c), -1) for c in columns])

    def examples(self, dataset: xr.Dataset) -> Any:
        """Return graphs or particle sets that carry the targets as ``y``."""
        if "sky" in dataset.dims:
            return uhecr.data.ParticleSets(dataset, targets=self._truth(dataset))
        return uhecr.data.ShowerGraphs(dataset, self.targets)

    def loss(self, batch: Any) -> Tensor:
        """Return each example's mean squared error."""
        output, truth = self.module(batch), batch["y"]
        if output.reshape(len(output), -1).shape != truth.shape:
            raise ValueError(
                f"the module must return {self.targets} in the shape {tuple(truth.shape)}, got "
                f"{tuple(output.shape)}"
            )
        return ((output.view_as(truth) - truth) / self.spread).square().mean(dim=1)
