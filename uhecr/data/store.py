"""Versioned, checksummed zarr stores that plain xarray can read."""

import json
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from uhecr._files import PathLike, staged_folder, to_json
from uhecr.data import manifest
from uhecr.data.packed import TRACE_DIMS, event_blocks, pack, unpack
from uhecr.data.schema import example_dimension

_CHUNK_BYTES = 2**20
_GROWING = ("event", "sky", "hit")


def write(
    content: xr.Dataset | xr.DataArray | xr.DataTree | Iterable[xr.Dataset],
    path: PathLike,
    overwrite: bool = False,
) -> None:
    """Write a store, which appears complete or not at all.

    Parameters
    ----------
    content : Dataset, DataArray, DataTree or iterable of Dataset
        A dataset, a result, a tree of results, or successive parts of one dataset, which need
        not fit in memory together.
    overwrite : bool
        Replace an existing uhecr store. Any other file or folder is never replaced.
    """
    with staged_folder(path, overwrite, "store", manifest.holds_only_a_store) as stage:
        if isinstance(content, xr.DataArray):
            content = content.to_dataset(name=content.name or "values")
        groups: Mapping[str, Iterable[xr.Dataset]]
        if isinstance(content, xr.DataTree):
            groups = {node.path: [node.to_dataset(inherit=False)] for node in content.subtree}
        else:
            groups = {"/": [content] if isinstance(content, xr.Dataset) else content}
        root = zarr.create_group(stage)
        for name, parts in groups.items():
            _fill(root if name == "/" else root.create_group(name.strip("/")), parts)
        names = [name for name, _ in root.members(max_depth=None)]
        manifest.commit(stage, dict(root.attrs), names)


def open(path: PathLike, group: str | None = None) -> xr.Dataset:
    """Open a store, or one ``group`` of a tree of results, without reading its arrays.

    A later format or a damaged manifest raises here; a missing or damaged chunk raises when it
    is read.
    """
    path = Path(path).expanduser().resolve()
    manifest.read(path)
    dataset = xr.open_zarr(
        manifest.StrictStore(path, read_only=True),
        group=group,
        chunks=None,
        consolidated=True,
        zarr_format=3,
        mask_and_scale=False,
        decode_times=False,
        decode_timedelta=False,
    ).drop_encoding()
    dataset.attrs.pop(manifest.KEY, None)
    if "trace_row" in dataset:
        trace = unpack(dataset["trace_row"].variable, dataset["trace"].variable)
        dataset = dataset.drop_vars(["trace_row", "trace"]).assign(trace=trace)
    return dataset


def open_results(path: PathLike) -> xr.DataTree:
    """Read a store of results, such as a study's ``results.zarr``, with all its groups."""
    nodes = manifest.nodes(manifest.read(Path(path).expanduser()))
    groups = [name for name, node in nodes.items() if node["node_type"] == "group"]
    return xr.DataTree.from_dict({name: open(path, name).load() for name in ["/", *groups]})


def _fill(group: zarr.Group, parts: Iterable[xr.Dataset]) -> None:
    first = None
    for part in parts:
        if first is None:
            attributes = dict(part.attrs)
            if labels := [str(name) for name in part.coords if name not in part.dims]:
                attributes["coordinates"] = " ".join(labels)
            group.update_attributes(json.loads(to_json(attributes)))
        else:
            _require_same_schema(first, part)
        hits = _array(group, "trace").shape[0] if "trace_row" in group else 0
        for name, variable in _stored_variables(part, hits):
            if name not in group:
                _create(group, name, variable)
            elif axes := [k for k, dim in enumerate(variable.dims) if dim in _GROWING]:
                _array(group, name).append(variable.values, axes[0])
        first = part if first is None else first
    if first is None:
        raise ValueError("there is nothing to write: the iterable gave no dataset")


def _array(group: zarr.Group, name: str) -> zarr.Array:
    array = group[name]
    assert isinstance(array, zarr.Array)
    return array.with_config({"write_empty_chunks": True})


def _stored_variables(dataset: xr.Dataset, hits: int) -> Iterator[tuple[str, xr.Variable]]:
    """Yield variables in pieces, with traces packed; a repeated name continues its array."""
    for name, variable in dataset.variables.items():
        if not isinstance(name, str) or "/" in name or name.startswith((".", "__")):
            raise ValueError(f"{name!r} cannot name a stored variable")
        if name == "trace" and variable.dims == TRACE_DIMS:
            for block in event_blocks(variable):
                rows, packed = pack(variable[block].values, hits)
                hits += len(packed)
                yield "trace_row", xr.Variable(TRACE_DIMS[:2], rows)
                yield "trace", xr.Variable(("hit", "bin"), packed, variable.attrs)
        elif variable.size and variable.dims[:1] in [(dim,) for dim in _GROWING]:
            step = max(1, 32 * _CHUNK_BYTES * len(variable) // variable.nbytes)
            for start in range(0, len(variable), step):
                yield name, variable[start : start + step]
        else:
            yield name, variable


def _create(group: zarr.Group, name: str, variable: xr.Variable) -> None:
    values = variable.values
    chunks = [max(size, 1) for size in values.shape]
    if chunks:
        rows = max(1, _CHUNK_BYTES // (values.itemsize * int(np.prod(chunks[1:]))))
        chunks[0] = min(rows, 4096 if variable.dims[0] in _GROWING else chunks[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        group.create_array(
            name,
            shape=values.shape,
            dtype=str if values.dtype.kind in "OUT" else values.dtype,
            chunks=tuple(chunks),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=[str(dim) for dim in variable.dims],
            attributes=json.loads(to_json(variable.attrs)),
        )
    _array(group, name)[...] = values


def _require_same_schema(first: xr.Dataset, part: xr.Dataset) -> None:
    dimension = example_dimension(first)

    def schema(dataset: xr.Dataset) -> dict[Hashable, Any]:
        return {
            name: (
                [(dim, None if dim == dimension else size) for dim, size in v.sizes.items()],
                "text" if v.dtype.kind in "OUT" else v.dtype,
                None if dimension in v.dims else to_json(v.values),
            )
            for name, v in dataset.variables.items()
        }

    old, new = schema(first), schema(part)
    if differing := sorted(str(name) for name in old | new if old.get(name) != new.get(name)):
        raise ValueError(
            f"parts of one dataset must agree in variables, types, shapes and coordinates, "
            f"but these differ in {differing}"
        )
