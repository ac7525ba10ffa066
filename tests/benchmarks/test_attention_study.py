import json

import numpy as np
import pytest

from uhecr import data, models, simulate
from uhecr.benchmarks.attention import findings
from uhecr.benchmarks.attention.options import Options
from uhecr.benchmarks.attention.steps import run


def test_smoke_study_on_an_observed_list(scenario, tmp_path):
    sky = scenario.sample(1, seed=9).isel(sky=0, particle=slice(500))
    sky[["l", "b", "energy"]].to_dataframe().to_csv(tmp_path / "events.csv")
    options = Options(preset="smoke", out=tmp_path / "study", real=tmp_path / "events.csv")
    run(options)
    summary = json.loads((options.folder / "summary.json").read_text())
    tree = data.open_results(options.folder / "results.zarr")
    results = {node.path.strip("/"): node.to_dataset() for node in tree.leaves}
    assert summary["claims"] == findings.claims(results)
    assert models.load(options.folder / "models/sky").scenario.n_particles == 500
    assert "The real sky" in (options.folder / "report.html").read_text()

    heads = results["heads"]
    heads["p_value"][:], heads["overlap_high"][:] = 0.01, 0
    heads["concentration_high"].loc[{"run": "untrained"}] = 0.001
    for focused, verdict in ((8, "agree"), (5, "in part"), (0, "disagree")):
        # The others are measurably, but only slightly, less flat than untrained heads.
        heads["concentration_low"].loc[{"run": "trained"}] = [0.6] * focused + [0.02] * (
            8 - focused
        )
        assert findings.claims(results)[0]["Verdict"] == verdict
    assert findings.claims(results)[1]["Verdict"] == "undecided"

    for lead, verdict in ((0.1, "agree"), (-0.1, "disagree")):
        results["attributions"]["lead_low"][:] = results["attributions"]["lead_high"][:] = lead
        assert findings.claims(results)[-1]["Verdict"] == verdict


@pytest.mark.parametrize(
    ("labelled", "preset", "batch"), [(True, "smoke", 64), (False, "long", 256)]
)
def test_study_on_another_simulators_skies(labelled, preset, batch, tmp_path):
    skies = simulate.SkyScenario(n_particles=80, signal_fraction=0.3, degree=0).sample(320)
    names = ["l", "b", "energy", "coefficients", *["is_signal"] * labelled]
    np.savez(tmp_path / "own.npz", **{name: skies[name] for name in names})
    run(options := Options(preset, out=tmp_path / "study", data=tmp_path / "own.npz", skies=256))
    assert data.open(options.folder / "histories/sky.zarr").step[-1] == 256 // batch
    summary = json.loads((options.folder / "summary.json").read_text())
    assert ("auc" in summary) == labelled and "auc_limit" not in summary
    assert len(summary["claims"]) == (3 if labelled else 1)
