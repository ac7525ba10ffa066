"""The symmetry report's section on attributions."""

import numpy as np
from matplotlib.colors import CenteredNorm

from uhecr import plot
from uhecr.benchmarks.study import Results, quote


def attributions(report: plot.Report, results: Results) -> None:
    """Show which sensors and which parts of their traces the networks rely on."""
    found = results["attributions"]
    trained, models = found.sel(weights="trained"), [str(m) for m in found["model"].values]
    report.heading("What the networks read")
    report.text(
        f"Integrated gradients of {found.attrs['target']} for {found.attrs['events']} test "
        "showers, from a baseline in which every triggered sensor is a quiet one. They add up to "
        f"the change of the prediction within {float(trained['convergence_error'].max()):.1%}."
    )
    rows = [
        {"Model": model, "Weights": weights}
        | {
            str(f): quote(found.sel(model=model, weights=weights, feature=f), "importance")
            for f in found["feature"].values
        }
        for model in models
        for weights in found["weights"].values
    ]
    report.table(
        rows,
        "Each input's share of the attributions' magnitude, beside the same network untrained.",
    )
    figure, axes = plot.panels(1 + ("by_bin" in found), len(models), size=(3.4, 2.6))
    for ax, model in zip(axes, models, strict=False):
        values = trained["by_sensor"].sel(model=model)
        plot.hex_map(values, ax, cmap="RdBu_r", norm=CenteredNorm()).set_title(model)
    for below, model in zip(axes[len(models) :], models, strict=False):
        part = trained.sel(model=model)
        plot.trace_attribution(part["by_bin"], part["mean_trace"], below)
        below.set_ylim(*np.array([-1.1, 1.4]) * float(abs(part["by_bin"]).max()))
    report.figure(
        "attributions",
        figure,
        "Mean attribution of each sensor, and of any trace's bins summed over the sensors, in the "
        "target's units. Red raises the prediction. A single network's map need not be symmetric "
        "in so few events.",
    )
