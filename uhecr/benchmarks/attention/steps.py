"""The steps of the attention study."""

from typing import Any

import xarray as xr

from uhecr import data, models, plot, simulate
from uhecr.benchmarks.attention import (
    experiments,
    findings,
    measurements,
    real,
    report,
    report_posterior,
    report_real,
)
from uhecr.benchmarks.attention.options import Options
from uhecr.benchmarks.study import Results, Study, held_out, stack

_EPOCHS = 3  # over given skies, by default; more would let the network learn them by heart


def run(options: Options) -> None:
    """Train, measure, and write the study's folder."""
    size, seed = options.size, options.seed
    events = data.read_events(options.real) if options.real else None
    shipped = "sky" if events is None else "sky-auger"
    source, skies, n_skies = _source(options, events, shipped)
    network: dict[str, Any] = {"depth": options.depth, "directions": options.directions}
    configuration = {
        "study": "attention",
        "preset": options.preset,
        "pretrained": options.pretrained,
        "seed": seed,
        "skies": n_skies,
        "data": data.fingerprint(source) if options.data else source.configuration(),
    }
    with Study(options.folder, configuration | network) as study:

        def train(name: str, summary: str, **length: float) -> tuple[Any, xr.Dataset]:
            def build() -> models.SkyNetwork:
                return models.SkyNetwork(source, summary=summary, **network)

            return study.train(name, build, lambda: source, seed, batch_size=size.batch, **length)

        if options.pretrained:
            model, history = study.pretrained("sky", shipped)
        else:
            model, history = train("sky", "steered", n_skies=n_skies)
        study.say("Measuring the attention")
        results = {"history": history} | measurements.measure_attention(model, skies, size, seed)
        study.say("Measuring the posterior")
        results |= measurements.measure_posterior(model, skies, size, seed)
        if options.preset == "paper":
            seconds = float(history["seconds"][-1])
            runs = {"attention": (model, history)}
            runs |= {name: train(name, name, seconds=seconds) for name in ("mean", "binned")}
            scores = {
                name: experiments.score(trained, skies).assign(skies_seen=record["examples"][-1])
                for name, (trained, record) in runs.items()
            }
            results["baselines"] = stack(scores, "summary")
            if measurements.has_likelihood(model):
                results["other_truths"] = experiments.other_truths(model, size.test // 2, seed)
        if events is not None:
            study.say("Applying the network to the real sky")
            results |= real.measure_real(model, events, skies, size, seed)
        study.say("Drawing")
        _draw(study, results)
        headline = findings.summary(results)
        study.finish(results, headline, headline["claims"])


def _source(
    options: Options, events: xr.Dataset | None, shipped: str
) -> tuple[Any, xr.Dataset, int]:
    """Return the scenario or the skies to train on, the test skies, and the training's length."""
    size = options.size
    settings: dict[str, Any] = {"with_local_angles": options.directions != "sky"}
    if options.data:
        test, rest = held_out(data.read(options.data, "skies"), "sky", size.test, options.seed)
        simulate.family_of(test)  # refuses skies from which nothing can be learned
        return rest, test.load(), options.skies or min(size.training, _EPOCHS * rest.sizes["sky"])
    if options.pretrained:
        scenario = models.pretrained(shipped).scenario
    elif events is None:
        scenario = simulate.SkyScenario(**settings)
    else:
        scenario = real.matching_scenario(events, **settings)
    if events is not None:
        scenario.require_match(events)
    return scenario, scenario.sample(size.test, options.seed), size.training


def _draw(study: Study, results: Results) -> None:
    page = plot.Report("What did the Nyströmformer attend to?", study.folder)
    with plot.style():
        report.introduction(page, results)
        report.maps(page, results)
        if "separation" in results:
            report.separation(page, results)
        report.attributions(page, results)
        report_posterior.posterior(page, results)
        report_posterior.experiments(page, results)
        if "real/events" in results:
            report_real.real_sky(page, results)
    page.write()
