import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from uhecr import cli, data, models, simulate, training

RECIPES = sorted((Path(__file__).parents[1] / "datasets").glob("*.toml"))


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uhecr(line):
    cli.main(line.split())


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_each_recipe_runs_and_flags_override_it(recipe):
    uhecr(f"simulate {recipe} --n 3 --seed 5")
    stored = data.open(f"{recipe.stem}.zarr")
    assert stored.seed == 5 and stored.sizes.get("event", stored.sizes.get("sky")) == 3


def test_showers_from_import_to_report(showers, capsys):
    arrays = {name: showers[name].values for name in ("signal", "time", "xmax", "x", "y")}
    np.savez("own.npz", **arrays)
    uhecr("import showers own.npz --out own.zarr")
    uhecr("import showers own.npz --out own.zarr --append")
    Path("train.toml").write_text('data = "own.zarr"\nepochs = 1\nbatch_size = 200')
    uhecr("train --config train.toml --out model")
    uhecr("predict --model model --data own.npz --out out.csv")
    expected = training.predict(models.load("model"), data.read_showers("own.npz"))
    assert np.allclose(pd.read_csv("out.csv").xmax, expected.xmax)
    uhecr("interpret --model model --data own.zarr --limit 20 --out report")
    assert "Orbit score" in Path("report/report.html").read_text()
    capsys.readouterr()
    for path, words in (
        ("own.zarr", "event 1,200"),
        ("model", '"examples": 1200'),
        ("report", "review"),
    ):
        uhecr(f"info {path}")
        assert words in (printed := capsys.readouterr()).out and not printed.err


def test_skies_from_recipe_to_report():
    Path("sky.toml").write_text('kind = "skies"\nn_particles = 80\nxmax = false\nfield = "none"')
    uhecr("simulate sky.toml --n 6 --out skies.zarr")
    scenario = simulate.SkyScenario(n_particles=80, with_xmax=False, field=None)
    xr.testing.assert_identical(data.open("skies.zarr"), scenario.sample(6))
    uhecr("train --model sky --scenario sky.toml --n-skies 64 --out model")
    uhecr("predict --model model --data skies.zarr --out posterior.zarr")
    assert data.open("posterior.zarr").coefficients.shape == (6, 8, 512)
    uhecr("interpret --model model --data skies.zarr --out report")
    rows = json.loads(Path("report/summary.json").read_text())["numbers"]
    assert "AUC" in [row["Quantity"] for row in rows]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulat", "must be one of simulate"),
        ("simulate showers --n many --out a", "--n"),
        ("simulate showers --n 5", "--out"),
        ("simulate showers --n 5 --out a --colour red", "--colour"),
        ("simulate showers --n 5 --out a --zenith-range 0 80", "zenith_range"),
        ("simulate showers --n 5 --out mine --overwrite", "other than a uhecr store"),
        ("simulate mine/notes.toml", "not valid TOML"),
        ("import showers none.npz --out a", "does not exist"),
        ("train --epochs 1 --out a", "--data"),
        ("train --model sky --n-skies 9 --out mine --overwrite", "other than a uhecr model"),
        ("predict --model nothing --data a --out b", "no saved model"),
        ("info mine", "not a complete uhecr store"),
    ],
)
def test_a_mistake_is_one_line_and_harms_nothing(line, message):
    Path("mine").mkdir()
    Path("mine/notes.toml").write_text("my notes")
    with pytest.raises(SystemExit, match=message) as stop:
        uhecr(line)
    assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
    assert sorted(map(str, Path().rglob("*"))) == ["mine", "mine/notes.toml"]


@pytest.mark.parametrize(
    "module", ["uhecr train", "uhecr.benchmarks.symmetry", "uhecr.benchmarks.attention"]
)
def test_help_imports_nothing_slow(module):
    command = [sys.executable, "-X", "importtime", "-m", *module.split(), "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--seed" in result.stdout
    assert not {"numpy", "torch", "xarray"} & set(result.stderr.split())
