"""The endless batches of a training run, and each process's share of them."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from uhecr._parallel import in_threads
from uhecr.data.feeding import examples, shuffled_picks

_TRAINING_SKIES = 2**40  # where they start in a seed's sequence, far from any test sky
_MOST_WORKERS = 4  # more threads only wait for the interpreter's lock


class Share(NamedTuple):
    """One process's part of a batch."""

    batch: Any
    size: int
    """Zero if the batch has fewer examples than there are processes; then it holds a stand-in."""
    total: int


class Stream(NamedTuple):
    """Batches of ``size`` examples over all processes. The seed alone fixes what each holds."""

    model: Any
    source: Any
    size: int
    seed: int

    @contextmanager
    def shares(
        self, step: int, rank: int, ranks: int, device: torch.device
    ) -> Iterator[Iterator[Share]]:
        """Yield the shares of one process from ``step`` on, which threads prepare ahead."""
        cores = torch.get_num_threads()
        if isinstance(self.source, xr.Dataset):
            stream: Any = self._stored(step, rank, ranks)
        else:  # drawing a sky costs about as much as learning from it on a CPU
            workers = max(1, min(cores // 2, _MOST_WORKERS))
            torch.set_num_threads(max(1, cores - workers))
            where = {"device": device} if device.type == "cuda" else {}
            self.source.sample(
                1, **where
            )  # builds the scenario's tables once, and not in each thread
            steps = itertools.count(step)
            stream = in_threads(lambda k: self._drawn(k, rank, ranks, where), steps, workers)
        try:
            yield stream
        finally:
            stream.close()
            torch.set_num_threads(cores)

    def _stored(self, step: int, rank: int, ranks: int) -> Iterator[Share]:
        for held, picks in shuffled_picks(self.model, self.source, self.size, self.seed, step):
            mine = picks[rank::ranks]
            yield Share(held[mine if len(mine) else picks], len(mine), len(picks))

    def _drawn(self, step: int, rank: int, ranks: int, where: dict[str, Any]) -> Share:
        first, last = (self.size * k // ranks for k in (rank, rank + 1))
        start, n = _TRAINING_SKIES + step * self.size + first, max(1, last - first)
        skies = self.source.sample(n, self.seed, start=start, **where)
        return Share(examples(self.model, skies)[np.arange(n)], last - first, self.size)
