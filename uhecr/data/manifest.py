"""A store's manifest: the root ``zarr.json``, whose replacement commits a write.

It holds the format version, every array's metadata in zarr's consolidated form, and a checksum
of both. Readers see only what it lists, so chunks beyond the listed shapes do not exist for them.
"""

import json
import re
from pathlib import Path
from typing import Any

import google_crc32c
from zarr.storage import LocalStore

from uhecr._files import digest, require_format, staged_file, to_json

FORMAT = 1
KEY = "uhecr_store"


class StoreError(OSError):
    """A store is damaged, unfinished or not a store."""


def commit(
    path: Path, attributes: dict[str, Any], metadata: dict[str, Any], plan: Any = None
) -> None:
    """Make the arrays and groups in ``metadata`` the content of the store.

    A ``plan`` holds the settings of a resumable write, and the ``total`` that it is to reach.
    """
    stamp: dict[str, Any] = {"format": FORMAT} | ({"plan": plan} if plan else {})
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


def length(manifest: dict[str, Any]) -> int:
    """Return how many events or skies a store holds."""
    arrays = (node for node in nodes(manifest).values() if node["node_type"] == "array")
    pairs = (
        pair
        for a in arrays
        for pair in zip(a.get("dimension_names") or (), a["shape"], strict=False)
    )
    return next((size for name, size in pairs if name in ("event", "sky")), 0)


def require_finished(path: Path, manifest: dict[str, Any]) -> None:
    """Refuse a store whose resumable write has not reached its end."""
    plan = manifest["attributes"][KEY].get("plan")
    if plan and length(manifest) < plan["total"]:
        raise StoreError(
            f"{path} is unfinished, at {length(manifest):,} of {plan['total']:,}; repeat the call "
            "that wrote it"
        )


def holds_only_a_store(path: Path) -> bool:
    """Tell whether replacing ``path`` would remove a store and nothing else."""
    try:
        folders = "|".join(re.escape(f"{name}/") for name in nodes(read(path)))
    except (StoreError, ValueError):
        return False
    # Files of a writer that was killed end in "partial" or "lock".
    ours = (
        rf"({folders}|)(zarr\.json|c(/\d+)*|(zarr|c(/\d+)*)\.\w+\.partial|\.zarr\.json\.uhecr-\w+)"
    )
    files = (file.relative_to(path).as_posix() for file in path.rglob("*") if not file.is_dir())
    return all(re.fullmatch(ours, name) for name in files)


class StrictStore(LocalStore):
    """A folder in which a missing chunk is an error, and not a block of zeros."""

    def __init__(self, root: Path, read_only: bool = True) -> None:
        super().__init__(root, read_only=read_only)
        self._folder = self.root.stat().st_ino

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        content = await super().get(key, *args, **kwargs)
        if self.root.stat().st_ino != self._folder:
            raise StoreError(f"{self.root} has been replaced since it was opened; open it again")
        if re.search(r"/c(/\d+)*$", key):
            stored = b"" if content is None else content.to_bytes()
            if not stored or google_crc32c.value(stored[:-4]).to_bytes(4, "little") != stored[-4:]:
                fault = "fails its checksum" if stored else "is missing"
                raise StoreError(f"{self.root} is damaged: chunk {key} {fault}")
        return content
