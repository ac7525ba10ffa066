"""Traces that look like an (event, sensor, bin) array but hold only the rows with a signal."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

TRACE_DIMS = ("event", "sensor", "bin")


class _PackedTraces(BackendArray):
    def __init__(self, rows: xr.Variable, packed: xr.Variable) -> None:
        self.rows, self.packed = rows, packed
        self.shape, self.dtype = (*rows.shape, packed.shape[1]), packed.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def __deepcopy__(self, memo: Any) -> "_PackedTraces":
        return self  # never written to: assignment goes to a dense copy

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        rows = self.rows[key[:2]].values
        wanted = rows[rows >= 0]
        run: Any = wanted
        if not wanted.size:
            run = slice(0, 0)
        elif (np.diff(wanted) == 1).all():
            run = slice(wanted[0], wanted[-1] + 1)
        values = self.packed[run].values[:, key[2]]
        dense = np.zeros(rows.shape + values.shape[1:], self.dtype)
        dense[rows >= 0] = values
        return dense


def unpack(rows: xr.Variable, packed: xr.Variable) -> xr.Variable:
    """View ``packed`` (hit, bin) as dense traces; ``rows`` (event, sensor) is -1 for zeros."""
    lazy = indexing.LazilyIndexedArray(_PackedTraces(rows, packed))
    return xr.Variable(TRACE_DIMS, indexing.CopyOnWriteArray(lazy), packed.attrs)  # type: ignore[arg-type]


def pack(traces: np.ndarray, first_row: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``rows`` and ``packed`` of dense traces, counting rows from ``first_row``."""
    filled = traces.any(axis=-1)
    rows = np.where(filled, first_row + filled.cumsum().reshape(filled.shape) - 1, -1)
    return rows, traces[filled]


def event_blocks(traces: xr.DataArray | xr.Variable) -> list[slice]:
    """Cut the events into blocks whose dense traces take about 30 MB."""
    step = max(1, 7_500_000 // max(1, traces.sizes["sensor"] * traces.sizes["bin"]))
    return [slice(start, start + step) for start in range(0, max(traces.sizes["event"], 1), step)]
