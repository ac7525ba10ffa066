"""Versioned, checksummed zarr stores that plain xarray can read."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from uhecr._files import (
    PathLike,
    exclusive,
    is_occupied,
    require_same,
    resolved,
    staged_folder,
    to_json,
)
from uhecr._progress import progress_bar, track
from uhecr.data import chunks, manifest
from uhecr.data.packed import unpack
from uhecr.data.schema import example_dimension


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
    _write(content, path, overwrite)


def _write(content: Any, path: PathLike, overwrite: bool, plan: Any = None) -> None:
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
            chunks.fill(root if name == "/" else root.create_group(name.strip("/")), parts)
        files = {name: stage / name / "zarr.json" for name, _ in root.members(max_depth=None)}
        metadata = {name: json.loads(file.read_bytes()) for name, file in files.items()}
        manifest.commit(stage, dict(root.attrs), metadata, plan)


def append(dataset: xr.Dataset, path: PathLike) -> None:
    """Add events or skies to a store, or start one. Either all of them appear, or none.

    Variables, types, units and sensors must be those of the store. Other writers wait their turn.
    If the dataset has another seed or configuration, the store's attribute ``appended`` records
    it with the row at which it starts.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for values in ([1.0, 2.0], [3.0]):
    ...         append(xr.Dataset({"energy": ("event", values)}), f"{folder}/store")
    ...     open(f"{folder}/store").energy.values
    array([1., 2., 3.])
    """
    with exclusive(path := resolved(path), wait=True):
        if not path.exists():
            return write(dataset, path)
        manifest.require_finished(path, manifest.read(path))
        _append(dataset, path)


def _append(dataset: xr.Dataset, path: Path) -> None:
    listed, stored = manifest.read(path), _open(path)
    chunks.require_same_schema(stored, dataset)
    # The last chunks are about to be rewritten, which would turn a missing one into zeros.
    _open_packed(path).isel(
        dict.fromkeys(chunks.GROWING, slice(-1, None)), missing_dims="ignore"
    ).load()
    attributes, metadata = listed["attributes"], manifest.nodes(listed)
    # Arrays take their shapes from the manifest, and so overwrite what an interruption left.
    root = zarr.open_group(path, mode="r+", use_consolidated=True)
    for name, shape in chunks.extend(root, dataset).items():
        metadata[name]["shape"] = shape
    given = json.loads(to_json(dataset.attrs))
    if differing := {key: value for key, value in given.items() if attributes.get(key) != value}:
        entry = differing | {"start": stored.sizes[example_dimension(stored)]}
        attributes["appended"] = [*attributes.get("appended", []), entry]
    manifest.commit(path, attributes, metadata, attributes[manifest.KEY].get("plan"))


def write_resumably(
    parts: Callable[[int], Iterable[xr.Dataset]],
    total: int,
    settings: Mapping[str, Any],
    path: PathLike,
    overwrite: bool = False,
) -> None:
    """Write ``total`` events or skies so that the same call continues after an interruption.

    ``parts(start)`` yields the dataset from that example on, and ``settings`` say what it is. A
    store with other settings is refused unless ``overwrite``. Until the end, :func:`open` refuses
    the store as unfinished.
    """
    plan, done = {**settings, "total": total}, 0
    with exclusive(path := resolved(path)):
        if is_occupied(path, True, "store", manifest.holds_only_a_store):
            listed = manifest.read(path)
            try:
                require_same(
                    path, "store", listed["attributes"][manifest.KEY].get("plan", {}), plan
                )
                done = manifest.length(listed)
            except FileExistsError as error:
                if not overwrite:
                    raise FileExistsError(f"{error}; pass overwrite=True to replace it") from None
        with progress_bar("Writing") as advance:
            for part in parts(done) if done < total else ():
                _append(part, path) if done else _write(part, path, True, plan)
                done += part.sizes[example_dimension(part)]
                advance(done / total)


def open(path: PathLike, group: str | None = None) -> xr.Dataset:
    """Open a store, or one ``group`` of a tree of results, without reading its arrays.

    A later format or a damaged manifest raises here; a missing or damaged chunk raises when it
    is read.
    """
    manifest.require_finished(path := resolved(path), manifest.read(path))
    return _open(path, group)


def _open_packed(path: Path, group: str | None = None) -> xr.Dataset:
    dataset = xr.open_zarr(
        manifest.StrictStore(path),
        group=group,
        chunks=None,
        consolidated=True,
        zarr_format=3,
        mask_and_scale=False,
        decode_times=False,
        decode_timedelta=False,
    )
    for part in (dataset, *dataset.variables.values()):
        part.encoding = {}  # some versions of drop_encoding read all data
    return dataset


def _open(path: Path, group: str | None = None) -> xr.Dataset:
    dataset = _open_packed(path, group)
    dataset.attrs.pop(manifest.KEY, None)
    if "trace_row" in dataset:
        trace = unpack(dataset["trace_row"].variable, dataset["trace"].variable)
        dataset = dataset.drop_vars(["trace_row", "trace"]).assign(trace=trace)
    return dataset


def verify(path: PathLike) -> None:
    """Read every chunk of a store, and raise :class:`StoreError` at the first fault."""
    manifest.require_finished(path := resolved(path), listed := manifest.read(path))
    root = zarr.open_group(manifest.StrictStore(path), mode="r", use_consolidated=True)
    for name, node in manifest.nodes(listed).items():
        if node["node_type"] == "array":
            array: Any = root[name]
            for block in track(list(np.ndindex(array.cdata_shape)), f"Checking {name}"):
                array.get_block_selection(block)


def open_results(path: PathLike) -> xr.DataTree:
    """Read a store of results, such as a study's ``results.zarr``, with all its groups."""
    nodes = manifest.nodes(manifest.read(Path(path).expanduser()))
    groups = [name for name, node in nodes.items() if node["node_type"] == "group"]
    return xr.DataTree.from_dict({name: open(path, name).load() for name in ["/", *groups]})
