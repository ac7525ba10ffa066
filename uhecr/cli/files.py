"""``uhecr import`` and ``uhecr info``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

import uhecr
from uhecr.cli.simulation import given


@dataclass(kw_only=True)
class _Import:
    file: Positional[Path]
    out: Path
    """The store to write."""
    overwrite: bool = False
    """Replace a store."""
    append: bool = False
    """Add to a store."""
    units: dict[str, str] | None = None
    """Kinds of quantity, each followed by its unit, as in: position km time us energy eV."""
    columns: dict[str, str] | None = None
    """Quantities, each followed by its name in the file."""

    def _options(self) -> dict[str, Any]:
        return given(self, "file", "out", "overwrite", "append")

    def _store(self, dataset: Any) -> None:
        if self.append:
            uhecr.data.append(dataset, self.out)
        else:
            uhecr.data.write(dataset, self.out, self.overwrite)
        print(uhecr.data.describe(uhecr.data.open(self.out)))


@dataclass(kw_only=True)
class ImportShowers(_Import):
    """Showers from an .npz or HDF5 file, a table of hits, or Auger's JSON events."""

    layout: Literal["axial", "offset", "offset-even", "square"] | None = None
    """Of cut-outs that come without positions."""
    spacing: float | None = None
    """Of that layout."""
    centre: bool | None = None
    """Whether to move each event's hottest sensor to the centre; by default for hits only."""
    rings: int | None = None
    """Of the grid; by default it holds every triggered sensor."""

    def run(self) -> None:
        """Write the store."""
        self._store(uhecr.data.read(self.file, "showers", **self._options()))


@dataclass(kw_only=True)
class ImportSkies(_Import):
    """Skies from an .npz or HDF5 file, or one observed list from a table."""

    frame: Literal["equatorial", "galactic"] | None = None
    """Of a table's columns that are named longitude and latitude."""

    def run(self) -> None:
        """Write the store."""
        self._store(uhecr.data.read(self.file, "skies", **self._options()))


@dataclass
class Info:
    """Check every byte of a store or a model, and describe it; or summarise a study."""

    path: Positional[Path]
    """A folder, or the name of a pretrained model."""

    def run(self) -> None:
        """Print the description."""
        if (self.path / "configuration.json").exists():
            print(uhecr.data.ResultFolder.describe(self.path))
        elif (self.path / "model.json").exists() or not (self.path.exists() or self.path.suffix):
            print(uhecr.models.describe(find_model(str(self.path))))
        else:
            uhecr.data.verify(self.path)
            print(uhecr.data.describe(uhecr.data.open(self.path)))


def find_model(name: str) -> Any:
    """Load a model from its folder, or a pretrained one by its name."""
    shipped = name in uhecr.models.PRETRAINED and not Path(name, "model.json").exists()
    return uhecr.models.pretrained(name) if shipped else uhecr.models.load(name)
