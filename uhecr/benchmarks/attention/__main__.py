"""Run the attention study."""

from typing import Any

import xarray as xr

from uhecr import data, models, plot, simulate
from uhecr.benchmarks.attention import (
    experiments,
    findings,
    measurements,
    real,
    report,
    report_real,
)
from uhecr.benchmarks.attention.options import Options
from uhecr.benchmarks.study import Study, run_command, stack


def run(options: Options) -> None:
    """Train, measure, and write the study's folder."""
    size, seed = options.size, options.seed
    settings: dict[str, Any] = {"with_local_angles": options.directions != "sky"}
    events = data.read_events(options.real) if options.real else None
    scenario = (
        simulate.SkyScenario(**settings)
        if events is None
        else real.matching_scenario(events, **settings)
    )
    network: dict[str, Any] = {"depth": options.depth, "directions": options.directions}
    configuration = {
        "study": "attention",
        "preset": options.preset,
        "seed": seed,
        "skies": size.training,
    }
    study = Study(options.folder, configuration | network | scenario.configuration())

    def train(name: str, summary: str, **length: float) -> tuple[Any, xr.Dataset]:
        def build() -> models.SkyNetwork:
            return models.SkyNetwork(scenario, summary=summary, **network)

        return study.train(name, build, lambda: scenario, seed, **length)

    model, history = train("sky", "attention", n_skies=size.training)
    study.say("Measuring the attention")
    skies = scenario.sample(size.test, seed)
    results = {"history": history} | measurements.measure_attention(model, skies, seed)
    results["attributions"] = measurements.measure_attributions(
        model, skies.isel(sky=slice(size.exact)), seed
    )
    study.say("Measuring the posterior")
    results |= measurements.measure_posterior(model, skies, size, seed)
    if options.preset == "paper":
        seconds = float(history["seconds"][-1])
        runs = {"attention": (model, history)} | {
            s: train(s, s, seconds=seconds) for s in ("mean", "binned")
        }
        scores = {
            s: experiments.score(m, skies).assign(skies_seen=h["examples"][-1])
            for s, (m, h) in runs.items()
        }
        results["baselines"] = stack(scores, "summary")
        results["other_truths"] = experiments.other_truths(model, size.test // 2, seed)
    if events is not None:
        study.say("Applying the network to the real sky")
        results |= real.measure_real(model, events, skies, seed)

    study.say("Drawing")
    page = plot.Report("What did the Nyströmformer attend to?", study.folder)
    with plot.style():
        report.introduction(page, results)
        report.attention(page, results)
        report.posterior(page, results)
        if "baselines" in results:
            report.experiments(page, results)
        if events is not None:
            report_real.real_sky(page, results)
    page.write()
    headline = findings.summary(results)
    study.finish(results, headline, headline["claims"])


if __name__ == "__main__":
    run_command(Options, run)
