"""What the studies share: resumed trainings, the end of a run, and ways to quote results."""

import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text

from uhecr import data, models, training

SUMMARY_FORMAT = 1
Results = dict[str, xr.Dataset]
"""A study's results, by their path in ``results.zarr``."""


class Study(data.ResultFolder):
    """The folder of one study. The trainings that it already holds are loaded, and not repeated."""

    def __init__(self, folder: Path, configuration: Mapping[str, Any]) -> None:
        super().__init__(folder, configuration)
        self.scratch, self._started = self.folder / "scratch", time.monotonic()

    def say(self, message: str) -> None:
        """Print a line of progress."""
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        print(f"[{minutes:2d}:{seconds:02d}] {message}", file=sys.stderr, flush=True)

    def train(
        self, name: str, build: Callable[[], Any], source: Callable[[], Any], seed: int, **fit: Any
    ) -> tuple[Any, xr.Dataset]:
        """Return the model ``models/<name>`` and its history, training what is missing."""
        saved, history = self.folder / "models" / name, self.folder / "histories" / f"{name}.zarr"
        if not (saved.exists() and history.exists()):
            torch.manual_seed(seed)
            model, examples = build(), source()
            self.say(f"Training {name}")
            checkpoint = self.scratch / f"{name}.safetensors"
            record = training.fit(model, examples, seed=seed, checkpoint=checkpoint, **fit)
            data.write(record, history, overwrite=True)
            models.save(model, saved, overwrite=True)
        return models.load(saved), data.open(history).load()

    def pretrained(self, name: str, shipped: str) -> tuple[Any, xr.Dataset]:
        """Like :meth:`train`, with one of the package's models and the history on its card."""
        model = models.pretrained(shipped)
        models.save(model, self.folder / "models" / name, overwrite=True)
        records = model.notes["history"].items()
        return model, xr.Dataset({key: ("record", np.array(v, float)) for key, v in records})

    def finish(
        self, results: Results, summary: Mapping[str, Any], rows: Sequence[Mapping[str, str]]
    ) -> None:
        """Store the results and the summary, print ``rows``, and remove the scratch files."""
        data.write(xr.DataTree.from_dict(results), self.folder / "results.zarr", overwrite=True)
        self.write_json("summary.json", {"uhecr_summary": SUMMARY_FORMAT, **summary})
        shutil.rmtree(self.scratch, ignore_errors=True)
        table = Table(*map(escape, rows[0]), box=None)
        for row in rows:
            table.add_row(*map(Text, row.values()))
        Console(width=None if sys.stdout.isatty() else 140).print(table)
        print(f"\n{summary['verdict']}\n")
        self.say(f"Wrote {self.folder / 'report.html'}")


def held_out(dataset: xr.Dataset, dimension: str, most: int, seed: int) -> list[xr.Dataset]:
    """Split a dataset at random into test examples, up to a fifth of all, and the rest."""
    if (total := dataset.sizes[dimension]) < 50:
        raise ValueError(f"a study needs at least 50 examples, but the data hold {total}")
    order = np.random.default_rng(seed).permutation(total)
    return [dataset.isel({dimension: np.sort(o)}) for o in np.split(order, [min(most, total // 5)])]


def stack(parts: Mapping[Any, Any], dimension: str) -> Any:
    """Join results along a new dimension that is labelled by their keys."""
    joined = xr.concat(
        list(parts.values()), dimension, join="outer", coords="minimal", compat="override"
    )
    return joined.assign_coords({dimension: list(parts)})


def group(results: Results, name: str) -> Results:
    """Return the results whose path starts with ``name/``, by the rest of it."""
    start = f"{name}/"
    return {path.removeprefix(start): r for path, r in results.items() if path.startswith(start)}


def quote(result: xr.Dataset, name: str, digits: int = 2, factor: float = 1) -> str:
    """Write a scalar estimate as ``value [low, high]``."""
    value, low, high = (factor * float(result[name + end]) for end in ("", "_low", "_high"))
    if np.isnan(value):
        return "–"
    ends = "" if np.isnan(low) else f" [{low:.{digits}f}, {high:.{digits}f}]"
    return f"{value:.{digits}f}{ends}".replace("-", "−")
