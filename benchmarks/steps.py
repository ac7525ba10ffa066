"""Time and peak memory of every public step, at a small size, the usual one and ten times that.

    OMP_NUM_THREADS=1 python benchmarks/steps.py [python|command]

Memory is the whole process's, with the imports. A command's time includes its start.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from timing import cpu_seconds, duration, peak_mib, print_table

SIZES = {"showers": (200, 2_000, 20_000), "skies": (10, 100, 1_000)}
Steps = Iterator[tuple[str, Callable[[], Any]]]


def python_steps(kind: str, n: int, folder: Path) -> Steps:
    import matplotlib
    from matplotlib import pyplot

    from uhecr import data, interpret, models, plot, simulate, training

    matplotlib.use("agg")
    held: dict[str, Any] = {}
    model = models.pretrained("sky" if kind == "skies" else "shower-transformer")
    draw = model.scenario.sample if kind == "skies" else simulate.showers

    def drawn(figure: Any) -> None:
        figure.savefig(folder / "figure.png")
        pyplot.close(figure)

    yield "simulate", lambda: held.update(made=draw(n))
    yield "write", lambda: data.write(held.pop("made"), folder / "store")
    yield "read and check", partial(data.verify, folder / "store")
    stored = data.open(folder / "store")
    yield "batch", lambda: sum(1 for _ in data.batches(model, stored))
    yield "predict", partial(training.predict, model, stored)
    yield "capture", lambda: held.update(attention=interpret.attention(model, stored))
    if kind == "skies":
        yield (
            "map",
            lambda: held.update(map=interpret.sky_map(held["attention"], stored.l, stored.b)),
        )
        yield "separate", partial(interpret.separation, held["attention"], stored.is_signal)
        yield "plot", lambda: drawn(plot.attention_maps(held["map"]))
        few = stored.isel(sky=slice(max(1, n // 100)))
    else:
        yield (
            "map",
            lambda: held.update(map=interpret.cosine_similarity(model.positional_encoding, stored)),
        )
        yield "plot", lambda: drawn(plot.cosine_panels(held["map"]))
        few = stored.isel(event=slice(n // 100))
    yield "attribute one in a hundred", partial(interpret.attributions, model, few, draws=1)
    yield "train one epoch", partial(training.fit, model, stored, epochs=1)


def in_python(kind: str, n: int, folder: Path) -> Iterator[tuple[str, float, float]]:
    for name, work in python_steps(kind, n, folder):
        peak_mib(reset=True)
        yield name, cpu_seconds(work), peak_mib()


def as_commands(kind: str, n: int, folder: Path) -> Iterator[tuple[str, float, float]]:
    model, network = ("sky", "sky") if kind == "skies" else ("shower-transformer", "transformer")
    for line in (
        f"simulate {kind} --n {n} --out store",
        f"import {kind} store --out copy",
        "info store",
        f"train --model {network} --data store --epochs 1 --out model",
        f"predict --model {model} --data store --out prediction",
        f"interpret --model {model} --data store --out report",
    ):
        command = [sys.executable, "-m", "uhecr", *line.split()]
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, line
        yield f"`uhecr {line.split()[0]}`", usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def by_particles() -> None:
    """Print how 64 skies cost as their particles grow."""
    from uhecr import interpret, models, simulate, training

    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for n in (400, 400, 4_000, 40_000):
        scenario = simulate.SkyScenario(n_particles=n)
        model, skies = models.SkyNetwork(scenario), scenario.sample(64)
        works = {
            "simulate": partial(scenario.sample, 64),
            "capture": partial(interpret.attention, model, skies),
            "train": partial(training.fit, model, skies, epochs=1),
        }
        for name, work in works.items():
            peak_mib(reset=True)
            cell = f"{duration(cpu_seconds(work))}, {peak_mib():.0f} MiB"
            rows[name] |= {"64 skies": name, f"{n:,} particles": cell}
    print_table(list(rows.values()))


def main() -> None:
    # Commands go first, since a child inherits its parent's peak.
    for interface in sys.argv[1:] or ("command", "python"):
        for kind, sizes in SIZES.items():
            rows: dict[str, dict[str, str]] = defaultdict(dict)
            for n in sizes[:1] * (interface == "python") + sizes:  # the first run warms up
                with tempfile.TemporaryDirectory() as folder:
                    run = in_python if interface == "python" else as_commands
                    for name, seconds, peak in run(kind, n, Path(folder)):
                        rows[name] |= {"Step": name, f"{n:,} {kind}": duration(seconds)}
                        if n == sizes[-1]:
                            rows[name]["Peak memory at the last"] = f"{peak:.0f} MiB"
            print_table(list(rows.values()))
        if interface == "python":
            by_particles()


if __name__ == "__main__":
    main()
