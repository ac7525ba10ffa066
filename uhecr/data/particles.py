"""Skies as padded batches of particles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr

from uhecr._arrays import require
from uhecr.data.schema import require_variables
from uhecr.data.skies import as_skies
from uhecr.geometry.directions import to_vectors

# The variables behind each input.
_SOURCES = {
    "direction": ("l", "b"),
    "local_direction": ("azimuth", "zenith"),
    "energy": ("energy",),
    "xmax": ("xmax",),
}


class ParticleSets:
    """Skies in memory; ``sets[[3, 1]]`` is a dict of tensors for two of them.

    - ``direction`` (sky, particle, 3): Galactic unit vectors;
    - ``local_direction`` (sky, particle, 3): unit vectors east, north and up;
    - ``energy`` and ``xmax`` (sky, particle), in EeV and g/cm²;
    - ``mask`` (sky, particle): False for padding, which holds harmless numbers;
    - ``index`` (sky, particle): each particle's place in the dataset, or -1;
    - ``y`` (sky, parameter), if ``targets`` are given.

    Labels of single particles, such as ``is_signal``, are never part of a batch.

    Parameters
    ----------
    inputs : sequence of str, optional
        Which of the first four to hold; by default all that the skies have.
    sort : bool
        Order each sky by Galactic longitude, with padding last.

    Examples
    --------
    >>> from uhecr.data import make_skies
    >>> ParticleSets(make_skies([[40, 60]], l=[[0, 90]], b=[[0, 0]]))[0]["direction"].shape
    torch.Size([1, 2, 3])
    """

    def __init__(
        self,
        skies: xr.Dataset,
        inputs: Sequence[str] | None = None,
        targets: np.ndarray | None = None,
        sort: bool = False,
    ) -> None:
        skies = as_skies(skies)
        if inputs is None:
            inputs = [
                name for name, needed in _SOURCES.items() if set(needed) <= set(skies.variables)
            ]
        needed = {"l", "b", "energy", *(variable for name in inputs for variable in _SOURCES[name])}
        require_variables(skies, sorted(needed), "the model")
        values = {name: skies[name].variable.transpose("sky", "particle").values for name in needed}
        mask = ~np.isnan(values["energy"])
        for name, array in values.items():
            require(name, array, np.isfinite(array) | ~mask, "finite for every particle")
            harmless = {"energy": 50, "xmax": 780}.get(name, 0)
            values[name] = np.where(mask, array, harmless).astype(np.float32, "C", copy=False)
        require("energy", values["energy"], values["energy"] > 0, "positive")
        order = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
        if sort:
            values["l"] = values["l"] - 360 * np.floor(values["l"] / 360)
            # Integers of the bits of positive floats keep their order; the rest breaks ties.
            l, b, energy = (values[n].view(np.uint32) for n in ("l", "b", "energy"))
            key = np.where(mask, l.astype(np.uint64) << 32 | (b + 31 * energy), 2**64 - 1)
            order = np.argsort(key, axis=1)[:, : max(1, mask.sum(axis=1).max())]
            flat = order + mask.shape[1] * np.arange(len(mask))[:, None]
            values, mask = {name: v.take(flat) for name, v in values.items()}, mask.take(flat)
        if "direction" in inputs:
            values["direction"] = to_vectors(values["l"], values["b"], np.float32)
        if "local_direction" in inputs:
            values["local_direction"] = to_vectors(
                values["azimuth"], 90 - values["zenith"], np.float32
            )
        self._arrays = {name: values[name] for name in inputs}
        self._arrays |= {"mask": mask, "index": np.where(mask, order, -1)}
        if targets is not None:
            self._arrays["y"] = targets.astype(np.float32)

    def __len__(self) -> int:
        return len(self._arrays["mask"])

    def __getitem__(self, skies: Any) -> dict[str, torch.Tensor]:
        picks = np.atleast_1d(np.arange(len(self))[skies])
        return {name: torch.from_numpy(values[picks]) for name, values in self._arrays.items()}
