"""Writing that either completes or leaves the old state."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

PathLike = str | Path


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.uhecr-{role}")


def resolved(path: PathLike) -> Path:
    """Return the absolute path, with ``~`` and links followed."""
    return Path(path).expanduser().resolve()


@contextmanager
def exclusive(path: Path, wait: bool = False) -> Iterator[None]:
    """Be the only writer of ``path``, and clear up after one that was killed. Calls may nest."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_sibling(path, "lock"), is_singleton=True)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise FileExistsError(f"another process is writing {path}") from None
    outermost = lock.lock_counter == 1
    try:
        if outermost:
            _clear_up(path)
        yield
    finally:
        try:
            if outermost:
                _clear_up(path)
                Path(lock.lock_file).unlink(missing_ok=True)
        finally:
            lock.release()


def _clear_up(path: Path) -> None:
    stage, old = _sibling(path, "partial"), _sibling(path, "old")
    if old.exists() and not path.exists():
        old.rename(path)
    for folder in (stage, old):
        shutil.rmtree(folder, ignore_errors=True)
    if stage.is_file():
        stage.unlink()


@contextmanager
def staged_file(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary name that replaces ``path`` if the block succeeds."""
    with exclusive(path := Path(path).expanduser(), wait=True):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
        yield (stage := _sibling(path, "partial"))
        stage.replace(path)


def is_occupied(path: Path, overwrite: bool, kind: str, is_ours: Callable[[Path], bool]) -> bool:
    """Tell whether writing to ``path`` would replace something, and refuse unless it may."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return False
    if not (path.is_dir() and is_ours(path)):
        raise FileExistsError(
            f"{path} exists and holds something other than a uhecr {kind}; choose another path"
        )
    if not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace this {kind}")
    return True


@contextmanager
def staged_folder(
    path: PathLike, overwrite: bool, kind: str, is_ours: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield an empty folder that becomes ``path`` if the block succeeds.

    An existing, non-empty ``path`` is replaced only if ``overwrite`` and ``is_ours(path)``.
    """
    with exclusive(target := resolved(path)):
        is_occupied(target, overwrite, kind, is_ours)
        (stage := _sibling(target, "partial")).mkdir()
        yield stage
        if is_occupied(target, overwrite, kind, is_ours):
            target.rename(_sibling(target, "old"))
        stage.replace(target)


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


def require_same(path: PathLike, kind: str, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuse to resume what was started with other settings, and name those that differ."""
    wanted = json.loads(to_json(wanted))
    if changed := [key for key in stored | wanted if stored.get(key) != wanted.get(key)]:
        raise FileExistsError(f"{path} belongs to a {kind} with another {', '.join(changed)}")


def require_format(path: PathLike, found: Any, supported: int) -> None:
    """Refuse a file written by a later release."""
    if not isinstance(found, int) or found > supported:
        raise ValueError(
            f"{path} has format {found}, but this uhecr reads formats up to {supported}; "
            "upgrade uhecr"
        )
