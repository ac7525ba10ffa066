import json

import pytest

from uhecr import data, interpret, models, training
from uhecr.benchmarks.attention import options as attention_options
from uhecr.benchmarks.attention import steps as attention
from uhecr.benchmarks.symmetry import options as symmetry_options
from uhecr.benchmarks.symmetry import steps as symmetry


def test_the_symmetry_study_finds_the_symmetry_without_training(tmp_path):
    symmetry.run(symmetry_options.Options(pretrained=True, out=tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["symmetry_learned"] and not (tmp_path / "histories").exists()
    for name in ("transformer", "hexconv", "equivariant"):
        found, card = summary["accuracy"][name]["xmax"], models.pretrained(f"shower-{name}").notes
        assert found["resolution"] == pytest.approx(card["scores"]["xmax"]["resolution"], rel=0.15)
        assert found["resolution"] < summary["accuracy"]["classical"]["xmax"]["resolution"]


def test_the_attention_study_repeats_the_cards_scores(tmp_path):
    card = models.pretrained("sky").notes
    seed = int(card["command"].split("--seed")[-1])  # so these are the first of the card's skies
    attention.run(attention_options.Options(pretrained=True, seed=seed, out=tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    results = data.open_results(tmp_path / "results.zarr")
    for score, result, name in (
        ("auc", results["all_heads"].sel(run="trained"), "auc"),
        ("posterior_error", results["contraction"], "total_error"),
        ("coverage_68", results["calibration"].sel(credibility=0.68), "coverage"),
    ):
        assert summary[score] == pytest.approx(card["scores"][score], abs=0.04)
        low, high = result[f"{name}_low"], result[f"{name}_high"]
        assert low < card["scores"][score] < high < low + 0.1


def test_the_auger_network_is_calibrated_and_takes_the_public_list(real_events):
    model = models.pretrained("sky-auger")
    skies = model.scenario.sample(300, seed=1)
    coverage = interpret.calibration(training.predict(model, skies), skies).coverage
    assert coverage.sel(credibility=0.68) == pytest.approx(0.68, abs=0.04)
    assert training.predict(model, real_events).in_range.all()
