"""The steps of the symmetry study."""

from typing import Any

from uhecr import data, geometry, plot
from uhecr.benchmarks.study import Results, Study, stack
from uhecr.benchmarks.symmetry import (
    findings,
    report,
    report_attributions,
    report_experiments,
    report_real,
)
from uhecr.benchmarks.symmetry.experiments import further_experiments
from uhecr.benchmarks.symmetry.measurements import measure, measure_attributions, measure_real
from uhecr.benchmarks.symmetry.options import Options
from uhecr.benchmarks.symmetry.runs import Trainer


def run(options: Options) -> None:
    """Train, measure, and write the study's folder."""
    size, real = options.size, None
    # Inputs are read first, so that a wrong path costs no training time.
    given = data.read(options.data, "showers") if options.data else None
    if options.real:
        window: dict[str, Any] = {}
        if given is not None:
            window = {"grid": geometry.as_layout(given), "bins": given.sizes.get("bin", 120)}
            if not isinstance(window["grid"], geometry.HexGrid):
                raise ValueError("--real needs showers on a hexagonal grid, like Auger's")
        real = data.read_auger_events(options.real, **window)
    configuration = {
        "study": "symmetry",
        "preset": options.preset,
        "pretrained": options.pretrained,
        "seed": options.seed,
        "events": size.events,
        "epochs": size.epochs,
        "targets": options.targets,
        "data": None if given is None else data.fingerprint(given),
    }
    trainer = Trainer(Study(options.folder, configuration), options, given)
    with trainer.study as study:
        seeds = range(options.seed, options.seed + size.seeds)
        by_seed = {seed: measure(trainer, seed) for seed in seeds}
        results = {
            name: stack({seed: found[name] for seed, found in by_seed.items()}, "seed")
            for name in by_seed[options.seed]
        }
        results["attributions"] = measure_attributions(trainer)
        if options.preset == "paper" and given is None:
            results |= further_experiments(trainer, seeds)
        if real is not None:
            results |= measure_real(trainer, real)
        study.say("Drawing")
        _draw(study, results, simulated=given is None)
        study.finish(results, findings.summary(results), findings.model_rows(results))


def _draw(study: Study, results: Results, simulated: bool) -> None:
    page = plot.Report("Did the Transformer learn the symmetry?", study.folder)
    with plot.style():
        report.introduction(page, results, simulated)
        report.encodings(page, results)
        report.networks(page, results)
        report_attributions.attributions(page, results)
        if "experiments/sector" in results:
            report_experiments.further_experiments(page, results)
        if "real/events" in results:
            report_real.real_showers(page, results)
    page.write()
