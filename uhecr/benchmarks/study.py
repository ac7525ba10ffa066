"""What the studies share: the output folder, resuming, and the command line."""

import json
import platform
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from filelock import FileLock, Timeout
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uhecr import data, models, training

FORMAT = 1
Results = dict[str, xr.Dataset]
"""A study's results, by their path in ``results.zarr``."""
_LIBRARIES = (
    "uhecr torch torch-geometric e3nn lightning numpy numba xarray zarr healpy captum "
    "nystrom-attention normflows"
)


class Study:
    """The folder of one study. What it already holds is loaded, and not computed again.

    A folder that holds anything else, or a study with another ``configuration``, is refused.
    """

    def __init__(self, folder: Path, configuration: Mapping[str, Any]) -> None:
        self.folder, self.scratch = folder, folder / "scratch"
        self._started = time.monotonic()
        wanted, card = (
            json.loads(json.dumps(configuration, default=str)),
            folder / "configuration.json",
        )
        if folder.exists() and any(folder.iterdir()):
            stored = json.loads(card.read_bytes()) if card.is_file() else {}
            if "uhecr_study" not in stored:
                raise FileExistsError(
                    f"{folder} is not empty and holds no study; choose another --out"
                )
            before = stored["configuration"]
            if changed := [key for key in before | wanted if before.get(key) != wanted.get(key)]:
                raise FileExistsError(
                    f"{folder} holds a study with another {', '.join(changed)}; change --out"
                )
        else:
            versions = {name: version(name) for name in _LIBRARIES.split()}
            versions["python"] = platform.python_version()
            folder.mkdir(parents=True, exist_ok=True)
            document = {"uhecr_study": FORMAT, "configuration": wanted, "versions": versions}
            card.write_text(json.dumps(document, indent=2))
        self._lock = FileLock(folder / ".lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise FileExistsError(f"another study is running in {folder}") from None

    def say(self, message: str) -> None:
        """Print a line of progress."""
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        print(f"[{minutes:2d}:{seconds:02d}] {message}", file=sys.stderr, flush=True)

    def train(
        self, name: str, build: Callable[[], Any], source: Callable[[], Any], seed: int, **fit: Any
    ) -> tuple[Any, xr.Dataset]:
        """Return the model ``models/<name>`` and its history, training what is missing."""
        import torch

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

    def finish(
        self, results: Results, summary: Mapping[str, Any], rows: Sequence[Mapping[str, str]]
    ) -> None:
        """Store the results and the summary, print ``rows``, and remove the scratch files."""
        data.write(xr.DataTree.from_dict(results), self.folder / "results.zarr", overwrite=True)
        text = json.dumps({"uhecr_summary": FORMAT, **summary})
        # NaN is no JSON, and other programs refuse it.
        strict = json.loads(text, parse_constant=lambda _: None)
        (self.folder / "summary.json").write_text(json.dumps(strict, indent=2))
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._lock.release()
        table = Table(*rows[0], box=None)
        for row in rows:
            table.add_row(*map(Text, row.values()))
        Console(width=None if sys.stdout.isatty() else 140).print(table)
        print(f"\n{summary['verdict']}\n")
        self.say(f"Wrote {self.folder / 'report.html'}")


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


def run_command(options: type, run: Callable[[Any], None]) -> None:
    """Parse the command line and run a study; a user's mistake ends in one line."""
    import matplotlib
    import tyro

    matplotlib.use("agg")
    try:
        run(tyro.cli(options))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
