"""The sky schema."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr


def as_skies(dataset: xr.Dataset) -> xr.Dataset:
    """Give a list of particles, or one selected sky, the dimension ``sky``; leave others alone."""
    if "particle" not in dataset.dims or "sky" in dataset.dims:
        return dataset
    return dataset.expand_dims("sky")


def posterior_dataset(
    coefficients: np.ndarray, signal_fraction: np.ndarray | None, names: Sequence[str]
) -> xr.Dataset:
    """Label draws of coefficients (sky, draw, coefficient) and of the fraction (sky, draw)."""
    variables: dict[str, Any] = {
        "coefficients": (("sky", "coefficient", "draw"), coefficients.transpose(0, 2, 1))
    }
    if signal_fraction is not None:
        variables["signal_fraction"] = (("sky", "draw"), signal_fraction)
    return xr.Dataset(variables, {"coefficient": list(names)})
