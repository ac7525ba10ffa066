"""A folder of results that belongs to one configuration."""

import json
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from uhecr._files import (
    PathLike,
    exclusive,
    require_format,
    require_same,
    resolved,
    staged_file,
    to_json,
)

FORMAT = 1
_CARD = "configuration.json"
_LIBRARIES = (
    "uhecr torch torch-geometric e3nn lightning numpy numba xarray zarr healpy captum "
    "nystrom-attention normflows"
)


class ResultFolder:
    """A context in which one process alone writes to ``folder``.

    The folder must be new, empty, or one that was started with the same ``configuration``, which
    ``configuration.json`` records with the versions of the libraries.
    """

    def __init__(self, folder: PathLike, configuration: Mapping[str, Any]) -> None:
        self.folder, self.configuration = Path(folder).expanduser(), dict(configuration)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(exclusive(resolved(self.folder)))
            if any(".uhecr-" not in entry.name for entry in self.folder.glob("*")):
                stored = self.card(self.folder)["configuration"]
                require_same(self.folder, "study", stored, self.configuration)
            else:
                versions = {name: version(name) for name in _LIBRARIES.split()}
                versions["python"] = platform.python_version()
                card = {"configuration": self.configuration, "versions": versions}
                self.write_json(_CARD, {"uhecr_study": FORMAT, **card})
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @staticmethod
    def card(folder: Path) -> dict[str, Any]:
        """Return the content of a folder's ``configuration.json``."""
        try:
            card = json.loads((folder / _CARD).read_bytes())
            found = card["uhecr_study"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise FileExistsError(f"{folder} is not empty and holds no study") from None
        require_format(folder, found, FORMAT)
        return card

    @classmethod
    def describe(cls, folder: Path) -> str:
        """Return a folder's configuration, and its verdict if it is finished."""
        lines = [f"{name}: {value}" for name, value in cls.card(folder)["configuration"].items()]
        summary = folder / "summary.json"
        verdict = json.loads(summary.read_bytes())["verdict"] if summary.exists() else "Unfinished."
        return "\n".join([*lines, verdict])

    def write_json(self, name: str, document: Any) -> None:
        """Replace a file in one step. NaN is no JSON, and so becomes null."""
        strict = json.loads(to_json(document), parse_constant=lambda _: None)
        with staged_file(self.folder / name) as stage:
            stage.write_text(json.dumps(strict, indent=2))
