"""``uhecr train``, ``uhecr predict`` and ``uhecr interpret``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import uhecr
from uhecr.cli.files import find_model
from uhecr.cli.simulation import given, read_scenario


@dataclass(kw_only=True)
class Train:
    """Train a network, and save it. Give one of --epochs, --n-skies and --seconds."""

    model: Literal["transformer", "hexconv", "equivariant", "sky"] = "transformer"
    out: Path
    """The model's folder. After an interruption, the same command resumes from OUT.checkpoint."""
    data: Path | None = None
    """A store or file to train on. Without it, a sky network draws new skies for each step."""
    scenario: Path | None = None
    """A recipe of 'uhecr simulate skies', for those skies."""
    targets: tuple[str, ...] | None = None
    """What a shower network predicts."""
    epochs: float | None = None
    n_skies: int | None = None
    seconds: float | None = None
    seed: int = 0
    batch_size: int | None = None
    learning_rate: float | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    devices: int = 1
    """GPUs, or processes on a CPU, on each node."""
    nodes: int = 1
    overwrite: bool = False
    """Replace a model that was trained with other settings."""

    def run(self) -> None:
        """Train and save."""
        import torch

        kind = "skies" if self.model == "sky" else "showers"
        source: Any
        if self.data and not self.scenario:
            source = uhecr.data.read(self.data, kind)
        elif kind == "skies" and not self.data:
            source = read_scenario(self.scenario) if self.scenario else uhecr.simulate.SkyScenario()
        else:
            raise ValueError("give --data, or for a sky network either --data or --scenario")
        torch.manual_seed(self.seed)
        settings = {"targets": self.targets} if kind == "showers" else {}
        model = uhecr.models.build(self.model, source, **settings)
        options = given(self, "model", "out", "data", "scenario", "targets")
        last = uhecr.training.fit_and_save(model, source, self.out, **options).isel(record=-1)
        if last.attrs["rank"] == 0:
            print(f"{int(last.examples):,} {kind} in {last.seconds:.0f} s; loss {last.loss:.3f}")


@dataclass(kw_only=True)
class _Apply:
    model: str
    """A model's folder, or the name of a pretrained one."""
    data: Path
    """A store, or any file that 'uhecr import' reads with its defaults."""

    def _read(self) -> tuple[Any, Any]:
        model = find_model(self.model)
        return model, uhecr.data.read(
            self.data, "skies" if hasattr(model, "scenario") else "showers"
        )


@dataclass(kw_only=True)
class Predict(_Apply):
    """Apply a network to data: predictions for showers, and posterior draws for skies."""

    out: Path
    """A store, or a file that ends in .csv."""
    overwrite: bool = False

    def run(self) -> None:
        """Write the prediction."""
        prediction = uhecr.training.predict(*self._read())
        write = uhecr.data.write_csv if self.out.suffix.lower() == ".csv" else uhecr.data.write
        write(prediction, self.out, self.overwrite)
        flags = prediction["in_range"]
        print(f"{flags.size:,} predictions, {int((~flags).sum()):,} outside the trained range")


@dataclass(kw_only=True)
class Interpret(_Apply):
    """Write a report on what a network has learned, each result beside its null."""

    out: Path
    """The report's folder."""
    limit: int = 1000
    """Most events or skies to use, from the start of the data."""
    seed: int = 0
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers capture and attribute."""

    def run(self) -> None:
        """Write the report."""
        from uhecr.benchmarks.review import review

        review(*self._read(), self.out, self.limit, self.seed, self.cluster)
