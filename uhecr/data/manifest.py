"""A store's manifest: the root ``zarr.json``, whose replacement commits a write.

It holds the format version, every array's metadata in zarr's consolidated form, and a checksum
of both. Readers see only what it lists, so chunks beyond the listed shapes do not exist for them.
"""

import json
import re
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore

from uhecr._files import digest, require_format, staged_file, to_json

FORMAT = 1
KEY = "uhecr_store"
LOCK = ".lock"


class StoreError(OSError):
    """A store is damaged, unfinished or not a store."""


def commit(path: Path, attributes: dict[str, Any], nodes: list[str]) -> None:
    """Make the present state of the arrays and groups named ``nodes`` the content of the store."""
    metadata = {node: json.loads((path / node / "zarr.json").read_bytes()) for node in nodes}
    stamp: dict[str, Any] = {"format": FORMAT}
    manifest = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {**attributes, KEY: stamp},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": metadata},
    }
    stamp["checksum"] = digest(manifest)
    with staged_file(path / "zarr.json") as stage:
        stage.write_text(to_json(manifest))


def read(path: Path) -> dict[str, Any]:
    """Return a store's manifest, after checking its version and checksum."""
    if not path.exists():
        raise FileNotFoundError(f"no store at {path}")
    try:
        manifest = json.loads((path / "zarr.json").read_bytes())
        stamp = manifest["attributes"][KEY]
        version, checksum = stamp["format"], stamp.pop("checksum")
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{path} is not a complete uhecr store: its zarr.json is missing, damaged or foreign"
        ) from error
    require_format(path, version, FORMAT)
    if checksum != digest(manifest):
        raise StoreError(f"{path} is damaged: zarr.json fails its checksum")
    return manifest


def nodes(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of every array and group, by path."""
    return manifest["consolidated_metadata"]["metadata"]


def holds_only_a_store(path: Path) -> bool:
    """Tell whether replacing ``path`` would remove a store and nothing else."""
    try:
        known = {"zarr.json", LOCK, *nodes(read(path))}
    except (StoreError, ValueError):
        return False
    return all(entry.name in known for entry in path.iterdir())


class StrictStore(LocalStore):
    """A folder in which a missing chunk is an error, and not a block of zeros."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        content = await super().get(key, *args, **kwargs)
        if content is None and re.search(r"/c(/\d+)*$", key):
            raise StoreError(f"{self.root} is damaged: chunk {key} is missing")
        return content
