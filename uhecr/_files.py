"""Writing that either completes or leaves the old state."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | Path


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{uuid.uuid4().hex[:8]}")


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a temporary name that replaces ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stage = _sibling(path, "partial")
    try:
        yield stage
        stage.replace(path)
    finally:
        stage.unlink(missing_ok=True)


@contextmanager
def staged_folder(
    path: PathLike, overwrite: bool, kind: str, is_ours: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield an empty folder that becomes ``path`` if the block succeeds.

    An existing, non-empty ``path`` is replaced only if ``overwrite`` and ``is_ours(path)``.
    """
    target = Path(path).expanduser().resolve()

    def occupied() -> bool:
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return False
        if not (target.is_dir() and is_ours(target)):
            raise FileExistsError(
                f"{path} exists and holds something other than a uhecr {kind}; choose another path"
            )
        if not overwrite:
            raise FileExistsError(f"{path} exists; pass overwrite=True to replace this {kind}")
        return True

    occupied()
    stage, old = _sibling(target, "partial"), _sibling(target, "old")
    stage.mkdir(parents=True)
    try:
        yield stage
        if occupied():
            target.rename(old)
        stage.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def to_json(document: Any, **options: Any) -> str:
    """Serialise a document that may hold NumPy values."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"{value!r} cannot be stored: use numbers, text, lists and dicts")

    return json.dumps(document, default=plain, **options)


def digest(document: Any) -> str:
    """Return the SHA-256 of a JSON document, whatever the order of its keys."""
    return hashlib.sha256(to_json(document, sort_keys=True).encode()).hexdigest()


def require_format(path: PathLike, found: Any, supported: int) -> None:
    """Refuse a file written by a later release."""
    if not isinstance(found, int) or found > supported:
        raise ValueError(
            f"{path} has format {found}, but this uhecr reads formats up to {supported}; "
            "upgrade uhecr"
        )
