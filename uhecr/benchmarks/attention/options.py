"""The attention study's command line and presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Size:
    """How many skies each step of a study takes."""

    training: int
    test: int
    """For maps, separation and calibration; a fifth of them for the controls."""
    exact: int
    """For exact posteriors and attributions, which take seconds each."""
    limit: int = 1_000
    """Most skies for the best possible classifier."""
    draws: int = 200
    """Effective draws of an exact posterior."""
    batch: int | None = None
    """For each training step, in place of the default of ``fit``."""


PRESETS = {
    "smoke": Size(training=256, test=50, exact=2, draws=50),
    "laptop": Size(training=240_000, test=1_000, exact=12),
    "paper": Size(training=1_000_000, test=1_000, exact=50),
    "long": Size(training=3_000_000, test=1_000, exact=50, batch=256),
}
_PRETRAINED = Size(training=0, test=200, exact=2, limit=50, draws=50)


@dataclass(frozen=True)
class Options:
    """Train a Nyströmformer and a flow to infer the Galactic deflections of simulated skies, and
    score its attention and its posterior against the exact likelihood."""

    preset: Literal["smoke", "laptop", "paper", "long"] = "laptop"
    """Size of the study. 'paper' adds baselines, and skies that differ from the training. 'long'
    gives all its hours to one network."""
    seed: int = 0
    """Seed of the skies and of the training."""
    out: Path | None = None
    """Output folder; by default runs/attention-PRESET-SEED. An interrupted study resumes there."""
    real: Path | None = None
    """A list of Auger events. The study uses a scenario that matches it."""
    data: Path | None = None
    """A store or file of skies with true coefficients, in place of simulated ones."""
    pretrained: bool = False
    """Use the package's network, and train nothing."""
    skies: int | None = None
    """Training skies, in place of the preset's number."""
    depth: int = 2
    """Attention layers."""
    directions: Literal["sky", "local", "both"] = "sky"
    """The network's input: Galactic directions, zenith and azimuth, or both."""

    @property
    def size(self) -> Size:
        """The preset, with the override."""
        if self.data and self.real:
            raise ValueError("--real makes its own scenario, and so cannot be combined with --data")
        if self.pretrained:
            changed = (self.depth, self.directions) != (Options.depth, Options.directions)
            if changed or self.preset in ("paper", "long") or self.data or self.skies:
                raise ValueError("--pretrained takes no options of the training")
            return _PRETRAINED
        size = PRESETS[self.preset]
        return size if self.skies is None else replace(size, training=self.skies)

    @property
    def folder(self) -> Path:
        """Where the study is written."""
        name = "pretrained" if self.pretrained else self.data.stem if self.data else self.preset
        return self.out or Path("runs", f"attention-{name}-{self.seed}" + "-real" * bool(self.real))
