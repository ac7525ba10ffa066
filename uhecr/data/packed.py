"""Traces that look like an (event, sensor, bin) array but hold only the rows with a signal."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

TRACE_DIMS = ("event", "sensor", "bin")
_GAP, _SLICE = 2048, 2**15  # rows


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
        values = self.traces(rows[rows >= 0])[:, key[2]]
        dense = np.zeros(rows.shape + values.shape[1:], self.dtype)
        dense[rows >= 0] = values
        return dense

    def traces(self, rows: np.ndarray) -> np.ndarray:
        """Return the packed traces of these rows."""
        if (np.diff(rows) < 0).any():
            ascending, place = np.unique(rows, return_inverse=True)
            return self.traces(ascending)[place]
        result = np.empty((len(rows), self.shape[2]), self.dtype)
        # Rows that lie near each other are read as one slice, which a store does far faster.
        breaks = 1 + np.flatnonzero((np.diff(rows) > _GAP) | (np.diff(rows // _SLICE) > 0))
        for some, out in zip(np.split(rows, breaks), np.split(result, breaks), strict=True):
            if len(some):
                self.packed[some[0] : some[-1] + 1].values.take(some - some[0], 0, out, "clip")
        return result


def _sparse(traces: xr.Variable) -> tuple[np.ndarray, np.ndarray] | None:
    """Return which sensors have a trace, and those traces, if they are held packed."""
    lazy: Any = traces._data
    while isinstance(lazy, indexing.CopyOnWriteArray | indexing.MemoryCachedArray):
        lazy = lazy.array
    packed: Any = getattr(lazy, "array", None)
    if traces.dims != TRACE_DIMS or type(lazy) is not indexing.LazilyIndexedArray:
        return None
    if not isinstance(packed, _PackedTraces):
        return None
    rows = packed.rows[lazy.key.tuple[:2]].values
    return rows >= 0, packed.traces(rows[rows >= 0])[:, lazy.key.tuple[2]]


def filled_traces(traces: xr.Variable) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask (event, sensor) outside which all traces are zero, and the traces within it."""
    if (found := _sparse(traces)) is not None:
        return found
    blocks = (traces[block].values for block in event_blocks(traces))
    pairs = ((b.any(axis=-1), b) for b in blocks)
    masks, values = zip(*((mask, b[mask]) for mask, b in pairs), strict=True)
    return np.concatenate(masks), np.concatenate(values)


def unpack(rows: xr.Variable, packed: xr.Variable) -> xr.Variable:
    """View ``packed`` (hit, bin) as dense traces; ``rows`` (event, sensor) is -1 for zeros."""
    lazy = indexing.LazilyIndexedArray(_PackedTraces(rows, packed))
    return xr.Variable(TRACE_DIMS, indexing.CopyOnWriteArray(lazy), packed.attrs)  # type: ignore[arg-type]


def pack(traces: xr.Variable, first_row: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``rows`` and ``packed`` of traces, counting rows from ``first_row``."""
    filled, values = filled_traces(traces)
    rows = np.where(filled, first_row + filled.cumsum().reshape(filled.shape) - 1, -1)
    return rows, values


def event_blocks(traces: xr.DataArray | xr.Variable) -> list[slice]:
    """Cut the events into blocks whose dense traces take about 30 MB."""
    step = max(1, 7_500_000 // max(1, traces.sizes["sensor"] * traces.sizes.get("bin", 120)))
    return [slice(start, start + step) for start in range(0, max(traces.sizes["event"], 1), step)]
