import json

from uhecr import data, models
from uhecr.benchmarks.attention import findings
from uhecr.benchmarks.attention.__main__ import run
from uhecr.benchmarks.attention.options import Options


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

    for lead, verdict in ((0.1, "agree"), (-0.1, "disagree")):
        results["attributions"]["lead_low"][:] = results["attributions"]["lead_high"][:] = lead
        assert findings.claims(results)[-1]["Verdict"] == verdict
