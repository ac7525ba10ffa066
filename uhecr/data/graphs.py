"""Showers as PyG graphs whose nodes are the triggered sensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch_geometric.data import Batch, Data

from uhecr._arrays import require
from uhecr.data.packed import TRACE_DIMS, event_blocks
from uhecr.data.schema import Status, require_variables
from uhecr.geometry.lattices import as_layout

NODE_FEATURES = ("signal", "time", "saturated")
"""The columns of a graph's ``x``: VEM, ns after the hottest sensor, and 0 or 1."""


class ShowerGraphs:
    """Showers held as flat arrays, from which any batch of graphs is cut at once.

    ``graphs[[3, 1, 4]]`` is a PyG ``Batch`` of three events, with

    - ``x`` (node, 3): signal, time and saturation, unscaled;
    - ``trace`` (node, bin);
    - ``sensor`` (node,) and ``pos`` (node, 3): index and position in m on the grid;
    - ``edge_index``: neighbouring triggered sensors, in both directions;
    - ``y`` (event, target): the ``targets``, NaN where the dataset has none.
    """

    def __init__(self, showers: xr.Dataset, targets: Sequence[str] = ()) -> None:
        require_variables(showers, ("status", "trace", *NODE_FEATURES), "a shower graph")
        layout = as_layout(showers)
        showers = showers.transpose(*TRACE_DIMS, ...)
        triggered = showers["status"].values == Status.TRIGGERED
        self._start = np.concatenate([[0], triggered.sum(axis=1).cumsum()])
        self._events = np.arange(len(triggered))
        event, self._sensor = np.nonzero(triggered)
        columns = [showers[name].values for name in NODE_FEATURES]
        for name, values in zip(NODE_FEATURES, columns, strict=True):
            require(name, values, np.isfinite(values) | ~triggered, "finite at a triggered sensor")
        require("signal", columns[0], (columns[0] >= 0) | ~triggered, "non-negative")
        hottest = np.where(triggered, columns[0], -1).argmax(axis=1)
        columns[1] = columns[1] - np.take_along_axis(columns[1], hottest[:, None], axis=1)
        self._x = np.stack([values[triggered] for values in columns], axis=-1, dtype=np.float32)

        traces = showers["trace"].variable
        self._trace = np.empty((len(event), traces.shape[-1]), np.float32)
        for block in event_blocks(traces):
            nodes = slice(self._start[block.start], self._start[min(block.stop, len(self))])
            self._trace[nodes] = traces[block].values[triggered[block]]
        if len(broken := np.flatnonzero(~np.isfinite(self._trace.sum(axis=1)))):
            raise ValueError(
                f"the trace of triggered sensor {self._sensor[broken[0]]} in event "
                f"{event[broken[0]]} is not finite; mark such a sensor as dead in status"
            )

        self._y = np.full((len(self), len(targets)), np.nan, np.float32)
        for k, name in enumerate(targets):
            if name in showers:
                self._y[:, k] = showers[name].values
        self._position = np.pad(layout.positions, ((0, 0), (0, 1)))

        source, target = layout.edge_index
        edge_event, edge = np.nonzero(triggered[:, source] & triggered[:, target])
        node = triggered.cumsum(axis=1, dtype=np.int32) - 1
        self._edges = np.stack([node[edge_event, source[edge]], node[edge_event, target[edge]]])
        self._edge_start = np.searchsorted(edge_event, np.arange(len(self) + 1))

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, events: Any) -> Batch:
        events = np.atleast_1d(self._events[events])
        nodes, batch, ptr = _ranges(self._start, events)
        edges, edge_batch, _ = _ranges(self._edge_start, events)
        sensor = self._sensor[nodes]
        arrays = {
            "x": self._x.take(nodes, axis=0),
            "trace": self._trace.take(nodes, axis=0),
            "sensor": sensor,
            "pos": self._position.take(sensor, axis=0),
            "edge_index": self._edges.take(edges, axis=1) + ptr[edge_batch],
            "y": self._y[events],
            "batch": batch,
            "ptr": ptr,
        }
        return Batch(**{name: torch.from_numpy(values) for name, values in arrays.items()})


def _ranges(start: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the index ranges ``start[k]:start[k + 1]``; also return each one's owner and offset."""
    sizes = start[picks + 1] - start[picks]
    ptr = np.concatenate([[0], sizes.cumsum()])
    owner = np.repeat(np.arange(len(picks)), sizes)
    return np.arange(ptr[-1]) + (start[picks] - ptr[:-1])[owner], owner, ptr


def to_graph(showers: xr.Dataset, event: int = 0, targets: Sequence[str] = ()) -> Data:
    """Return one event as a PyG graph, with the attributes listed in :class:`ShowerGraphs`."""
    graph = ShowerGraphs(showers.isel(event=[event]), targets)[0]
    return Data(**{key: value for key, value in graph.items() if key not in ("batch", "ptr")})
