"""Datasets as zarr arrays in checksummed chunks."""

import json
import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from uhecr._files import to_json
from uhecr.data.packed import TRACE_DIMS, pack
from uhecr.data.schema import example_dimension

GROWING = ("event", "sky", "hit")
_CHUNK_BYTES = 2**20
_TRACE_EVENTS = 4096  # packed at a time


def fill(group: zarr.Group, parts: Iterable[xr.Dataset]) -> None:
    """Write the successive parts of one dataset into an empty group."""
    first = None
    for part in parts:
        if first is None:
            attributes, first = dict(part.attrs), part
            if labels := [str(name) for name in part.coords if name not in part.dims]:
                attributes["coordinates"] = " ".join(labels)
            group.update_attributes(json.loads(to_json(attributes)))
        else:
            require_same_schema(first, part)
        extend(group, part)
    if first is None:
        raise ValueError("there is nothing to write: the iterable gave no dataset")


def extend(group: zarr.Group, part: xr.Dataset) -> dict[str, list[int]]:
    """Create or continue a group's arrays, and return the shapes that they then have."""
    arrays = {name: _writable(array) for name, array in group.arrays()}
    hits = arrays["trace"].shape[0] if "trace_row" in arrays else 0
    for name, variable in _stored_variables(part, hits):
        if name not in arrays:
            arrays[name] = _create(group, name, variable)
        elif axes := [k for k, dim in enumerate(variable.dims) if dim in GROWING]:
            arrays[name].append(variable.values, axes[0])
    return {name: list(array.shape) for name, array in arrays.items()}


def _writable(array: zarr.Array) -> zarr.Array:
    return array.with_config({"write_empty_chunks": True})


def _stored_variables(dataset: xr.Dataset, hits: int) -> Iterator[tuple[str, xr.Variable]]:
    """Yield variables in pieces, with traces packed; a repeated name continues its array."""
    for name, variable in dataset.variables.items():
        if not isinstance(name, str) or "/" in name or name.startswith((".", "__")):
            raise ValueError(f"{name!r} cannot name a stored variable")
        if name == "trace" and variable.dims == TRACE_DIMS:
            for start in range(0, max(len(variable), 1), _TRACE_EVENTS):
                rows, packed = pack(variable[start : start + _TRACE_EVENTS], hits)
                hits += len(packed)
                yield "trace_row", xr.Variable(TRACE_DIMS[:2], rows)
                yield "trace", xr.Variable(("hit", "bin"), packed, variable.attrs)
        elif variable.size and variable.dims[:1] in [(dim,) for dim in GROWING]:
            step = max(1, 32 * _CHUNK_BYTES * len(variable) // variable.nbytes)
            for start in range(0, len(variable), step):
                yield name, variable[start : start + step]
        else:
            yield name, variable


def _create(group: zarr.Group, name: str, variable: xr.Variable) -> zarr.Array:
    values = variable.values
    chunks = [max(size, 1) for size in values.shape]
    if chunks:
        rows = max(1, _CHUNK_BYTES // (values.itemsize * int(np.prod(chunks[1:]))))
        chunks[0] = min(rows, 4096 if variable.dims[0] in GROWING else chunks[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        array = group.create_array(
            name,
            shape=values.shape,
            dtype=str if values.dtype.kind in "OUT" else values.dtype,
            chunks=tuple(chunks),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=[str(dim) for dim in variable.dims],
            attributes=json.loads(to_json(variable.attrs)),
        )
    (array := _writable(array))[...] = values
    return array


def require_same_schema(first: xr.Dataset, part: xr.Dataset) -> None:
    """Refuse a part that cannot continue a dataset."""
    dimension = example_dimension(first)

    def schema(dataset: xr.Dataset) -> dict[Hashable, Any]:
        return {
            name: (
                [(dim, None if dim == dimension else size) for dim, size in v.sizes.items()],
                "text" if v.dtype.kind in "OUT" else v.dtype,
                v.attrs.get("units"),
                None if dimension in v.dims else to_json(v.values),
            )
            for name, v in dataset.variables.items()
        }

    old, new = schema(first), schema(part)
    if differing := sorted(str(name) for name in old | new if old.get(name) != new.get(name)):
        raise ValueError(
            f"parts of one dataset must agree in variables, types, units, shapes and coordinates, "
            f"but these differ in {differing}"
        )
