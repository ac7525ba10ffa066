"""The symmetry study's command line and presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Size:
    """How much a study computes."""

    events: int
    epochs: float
    test_events: int
    seeds: int


PRESETS = {
    "smoke": Size(events=1_000, epochs=1, test_events=200, seeds=1),
    "laptop": Size(events=80_000, epochs=1.5, test_events=4_000, seeds=1),
    "paper": Size(events=400_000, epochs=1, test_events=10_000, seeds=5),
}
_PRETRAINED = Size(events=4_000, epochs=1, test_events=1_000, seeds=1)  # events to calibrate on


@dataclass(frozen=True)
class Options:
    """Train a Transformer, two symmetric networks and three controls on air showers, and test
    whether the Transformer's positional encodings have learned the symmetry of the array."""

    preset: Literal["smoke", "laptop", "paper"] = "laptop"
    """Size of the study. 'paper' adds the further experiments."""
    seed: int = 0
    """Seed of the data and of the first training."""
    seeds: int | None = None
    """Number of trainings of each network, with consecutive seeds."""
    out: Path | None = None
    """Output folder; by default runs/symmetry-PRESET-SEED. An interrupted study resumes there."""
    data: Path | None = None
    """A store or file of showers to train and test on, in place of simulated ones."""
    targets: tuple[str, ...] | None = None
    """What to predict; by default Xmax, muon number and energy, or the data's own targets."""
    pretrained: bool = False
    """Use the package's networks, and train nothing."""
    real: Path | None = None
    """Auger events (zip, folder or JSON file) to apply the networks to."""
    events: int | None = None
    """Training events, in place of the preset's number."""
    epochs: float | None = None
    """Passes of the Transformer over them, in place of the preset's number."""

    @property
    def size(self) -> Size:
        """The preset, with the overrides."""
        given = {name: getattr(self, name) for name in ("events", "epochs", "seeds")}
        if self.pretrained:
            if any(given.values()) or self.data or self.targets or self.preset == "paper":
                raise ValueError("--pretrained takes no options of the training")
            return _PRETRAINED
        size = replace(PRESETS[self.preset], **{k: v for k, v in given.items() if v is not None})
        if size.events < 500 or not size.epochs > 0 or size.seeds < 1 or self.seed < 0:
            raise ValueError(
                "--events must be at least 500, --epochs and --seeds positive, and --seed not "
                f"negative; got {size.events}, {size.epochs}, {size.seeds} and {self.seed}"
            )
        return size

    @property
    def folder(self) -> Path:
        """Where the study is written."""
        name = "pretrained" if self.pretrained else self.data.stem if self.data else self.preset
        return self.out or Path("runs", f"symmetry-{name}-{self.seed}")
