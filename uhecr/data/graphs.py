"""Showers as PyG graphs whose nodes are the triggered sensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch_geometric.data import Batch, Data

from uhecr._arrays import require
from uhecr.data.packed import TRACE_DIMS, filled_traces
from uhecr.data.schema import Status, require_variables
from uhecr.geometry.lattices import as_layout

NODE_FEATURES = ("signal", "time", "saturated")
"""The columns of a graph's ``x``: VEM, ns after the hottest sensor, and 0 or 1."""


class ShowerGraphs:
    """Showers held as flat arrays, from which any batch of graphs is cut at once.

    ``graphs[[3, 1, 4]]`` is a PyG ``Batch`` of three events, with

    - ``x`` (node, 3): signal, time and saturation, unscaled;
    - ``trace`` (node, bin), with no bins if the showers have no traces;
    - ``sensor`` (node,) and ``pos`` (node, 3): index and position in m on the grid;
    - ``edge_index``: neighbouring triggered sensors, in both directions;
    - ``y`` (event, target): the ``targets``, NaN where the dataset has none.

    A sensor with NaN in its trace counts as dead.
    """

    def __init__(self, showers: xr.Dataset, targets: Sequence[str] = ()) -> None:
        require_variables(showers, ("status", *NODE_FEATURES), "a shower graph")
        layout = as_layout(showers)
        if showers["status"].dims != TRACE_DIMS[:2]:
            showers = showers.transpose(*TRACE_DIMS, ..., missing_dims="ignore")
        triggered = showers["status"].values == Status.TRIGGERED
        triggered, self._trace = _node_traces(showers, triggered)
        self._start = np.concatenate([[0], triggered.sum(axis=1).cumsum()])
        self._events = np.arange(len(triggered))
        self._sensor = np.nonzero(triggered)[1]
        columns = [showers[name].values for name in NODE_FEATURES]
        for name, values in zip(NODE_FEATURES, columns, strict=True):
            require(name, values, np.isfinite(values) | ~triggered, "finite at a triggered sensor")
        require("signal", columns[0], (columns[0] >= 0) | ~triggered, "non-negative")
        hottest = np.where(triggered, columns[0], -1).argmax(axis=1)
        columns[1] = columns[1] - np.take_along_axis(columns[1], hottest[:, None], axis=1)
        self._x = np.stack([values[triggered] for values in columns], axis=-1, dtype=np.float32)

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


def _node_traces(showers: xr.Dataset, triggered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the triggered sensors whose trace holds no NaN, and those traces."""
    if "trace" not in showers:
        return triggered, np.empty((triggered.sum(), 0), np.float32)
    variable = showers["trace"].variable
    filled, traces = filled_traces(
        variable.transpose(*TRACE_DIMS) if variable.dims != TRACE_DIMS else variable
    )
    charge = np.zeros(filled.shape, np.float32)
    charge[filled] = traces @ np.ones(traces.shape[1], np.float32)
    require("the sum of a trace", charge, ~(np.isinf(charge) & triggered), "finite")
    triggered = triggered & ~np.isnan(charge)
    if np.array_equal(filled, triggered):
        return triggered, traces.astype(np.float32, copy=False)
    nodes = np.zeros((triggered.sum(), traces.shape[1]), np.float32)
    nodes[filled[triggered]] = traces[triggered[filled]]
    return triggered, nodes


def _ranges(start: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the index ranges ``start[k]:start[k + 1]``; also return each one's owner and offset."""
    sizes = start[picks + 1] - start[picks]
    ptr = np.concatenate([[0], sizes.cumsum()])
    owner = np.repeat(np.arange(len(picks)), sizes)
    return np.arange(ptr[-1]) + (start[picks] - ptr[:-1])[owner], owner, ptr


def to_graph(showers: xr.Dataset, event: int = 0, targets: Sequence[str] = ()) -> Data:
    """Return one event as a PyG graph, with the attributes listed in :class:`ShowerGraphs`.

    Examples
    --------
    >>> from uhecr import simulate
    >>> to_graph(simulate.showers(1), targets=["xmax"])
    Data(x=[..., 3], edge_index=[2, ...], y=[1, 1], pos=[..., 3], trace=[..., 120], sensor=[...])
    """
    graph = ShowerGraphs(showers.isel(event=[event]), targets)[0]
    return Data(**{key: value for key, value in graph.items() if key not in ("batch", "ptr")})
