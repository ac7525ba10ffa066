import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from uhecr import data, geometry, models
from uhecr.benchmarks.symmetry import findings
from uhecr.benchmarks.symmetry.options import Options
from uhecr.benchmarks.symmetry.steps import run


def test_smoke_study_writes_its_folder_and_resumes(tmp_path):
    options = Options(preset="smoke", out=tmp_path / "study")
    run(options)
    folder = options.folder
    summary = json.loads((folder / "summary.json").read_text())
    results = data.open_results(folder / "results.zarr")
    assert summary["orbits"]["direction"]["score"] == results["orbits"].score.sel(run="direction")
    assert summary["verdict"] in (folder / "report.html").read_text().replace("&#39;", "'")
    assert (folder / "figures/cosine_similarity.pdf").exists()
    assert models.load(folder / "models/direction").targets == ("east", "north")

    weights = folder / "models/hexconv/weights.safetensors"
    written, reference = weights.stat().st_mtime_ns, os.environ.get("UHECR_REFERENCE_DATA")
    run(replace(options, real=reference and Path(reference, "auger/uhecr_catalog.zip")))
    assert weights.stat().st_mtime_ns == written
    if reference:
        real = data.open_results(folder / "results.zarr")["real"]
        assert not real["predictions"].in_range.isel(event=real["events"].zenith.values > 60).any()
    with pytest.raises(FileExistsError, match="another seed"):
        run(replace(options, seed=1))
    with pytest.raises(FileExistsError, match="holds no study"):
        run(replace(options, out=tmp_path))


def estimates(name, dimension, values):
    table = xr.DataArray([list(values.values())], {"seed": [0], dimension: list(values)})
    return xr.Dataset({name: table, f"{name}_low": table - 0.02, f"{name}_high": table + 0.02})


@pytest.mark.parametrize(
    ("shuffled", "mean", "wrong", "learned", "words"),
    [
        (0.3, 0.0, 2.0, True, "nearly all"),
        (0.89, 0.0, 2.0, False, "not clearly more"),
        (0.3, 0.0, 0.01, False, "not shown to use"),
        (0.3, 1.0, 2.0, False, "differences within orbits"),
    ],
)
def test_verdict_follows_the_numbers(shuffled, mean, wrong, learned, words):
    verdict = findings.verdict(
        estimates("score", "run", {"transformer": 0.9, "shuffled_labels": shuffled}),
        estimates("increase", "intervention", {"orbit mean": mean, "between orbits": wrong}),
    )
    assert verdict[0] == learned and words in verdict[1]


@pytest.mark.parametrize("square", [True, False])
def test_study_on_an_own_array_without_traces(square, tmp_path, rng):
    positions = geometry.SquareGrid(5, 1200).positions if square else rng.uniform(0, 90, (9, 2))
    signal, time = rng.exponential(9, (2, 300, len(positions)))
    np.savez(
        tmp_path / "own.npz", signal=signal, time=time, positions=positions, size=signal.sum(1)
    )
    run(options := Options(preset="smoke", out=tmp_path / "study", data=tmp_path / "own.npz"))
    summary = json.loads((options.folder / "summary.json").read_text())
    assert ("orbits" in summary) == square and list(summary["cost"]) == [
        "transformer",
        "equivariant",
    ]
    assert summary["cost"]["transformer"]["events_seen"] == 240
    assert (options.folder / "figures/cosine_similarity.png").exists()
