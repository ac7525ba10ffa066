"""The attention report's sections on the posterior."""

import numpy as np
import xarray as xr

from uhecr import geometry, plot
from uhecr.benchmarks.attention.measurements import TYPICAL_RIGIDITY
from uhecr.benchmarks.study import Results, quote


def posterior(report: plot.Report, results: Results) -> None:
    """Show the calibration, and the network beside the exact posterior."""
    calibration, ours = results["calibration"], results["contraction"]
    compared = results.get("against_exact", ours.expand_dims(approach=["network"]))
    report.heading("Is the posterior right?")
    smallest, tests = float(calibration["p_value"].min()), calibration.sizes["parameter"]
    report.text(
        f"The smallest p-value for uniform ranks among {tests} parameters is {smallest:.2g}, and "
        f"that of the joint ranks {float(calibration['joint_p_value']):.2g}. After allowing for "
        "the number of tests, the posterior "
        + (
            "passes"
            if min(smallest, float(calibration["joint_p_value"])) * (tests + 1) > 0.05
            else "is measurably miscalibrated"
        )
        + " at the 5% level."
    )
    ranks = {
        str(name): calibration["rank"].sel(parameter=name)
        for name in calibration["parameter"].values
    }
    figure, axes = plot.panels(-(-(tests + 1) // 5), 5, size=(2.0, 1.8), sharey=True)
    for ax, (name, rank) in zip(
        axes, (ranks | {"joint": calibration["joint_rank"]}).items(), strict=False
    ):
        plot.rank_histogram(rank, ax).set_title(name, parse_math=False)
    for ax in axes[tests + 1 :]:
        ax.set_visible(False)
    report.figure(
        "ranks",
        figure,
        "Ranks of the truth; 95% of the bins of a calibrated posterior lie in the band.",
    )
    figure, axes = plot.panels(1, 2, size=(4.4, 3.2))
    plot.coverage(calibration, axes[0])
    plot.intervals(compared, "width", "approach", axes[1]).set(
        xlim=(0, 1.1), xlabel="Posterior width / prior width"
    )
    report.figure(
        "coverage",
        figure,
        "Expected coverage, and the contraction from the prior.",
    )
    listed = {"Network, all test skies": ours}
    if skies := compared.attrs.get("skies"):
        listed |= {
            f"{a.capitalize()}, {skies} skies": compared.sel(approach=a)
            for a in ("network", "exact")
        }
    rows = [
        {
            "Posterior": name,
            "Error / prior width": quote(result, "total_error"),
            "Width / prior width": quote(result, "total_width"),
        }
        for name, result in listed.items()
    ]
    report.table(rows, "Root mean squares over skies and parameters.")
    examples = {
        str(m): results["example_posteriors"].sel(approach=m)
        for m in results["example_posteriors"]["approach"].values
    }
    report.figure(
        "corner",
        plot.corner(examples, results["example"]),
        "The first test sky: 68% and 95% contours.",
    )

    if "deflections" in results:
        _deflections(report, results["deflections"])


def _deflections(report: plot.Report, rays: xr.Dataset) -> None:
    ax = plot.sky_panels(width=8)[1][0]
    for field, colour in (("base", "0.75"), ("true", "black"), ("inferred", "C0")):
        ends = rays.sel(field=field)
        plot.deflection_arrows(
            rays["l"], rays["b"], *_shortened(ends), ax, color=colour, lw=1.1, label=field
        )
    ax.legend(loc="lower right", fontsize="small")
    report.figure(
        "deflections",
        ax,
        f"The first quarter of the deflections at {TYPICAL_RIGIDITY:g} EV in that sky: "
        "unmodified, true, and at the posterior mean.",
    )


def _shortened(rays: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Bisect each arc twice, so that neighbouring ones do not tangle."""
    rays = rays.fillna({"l_out": rays["l"], "b_out": rays["b"]})
    start, ends = (
        geometry.to_vectors(rays["l"], rays["b"]),
        (rays["l_out"].values, rays["b_out"].values),
    )
    for _ in range(2):
        ends = geometry.to_angles(start + geometry.to_vectors(*ends))
    return ends


def experiments(report: plot.Report, results: Results) -> None:
    """Show the baselines, and what a wrong simulation does."""
    if "baselines" in results:
        report.heading("Baselines, and other truths")
    captions = {
        "summary": ("baselines", "Summaries of the sky at equal training time."),
        "truth": (
            "other_truths",
            "The same network on skies that differ from its training. With another base field "
            "the coefficients describe a modification of that field.",
        ),
    }
    for dimension, (name, caption) in captions.items():
        if name not in results:
            continue
        rows = []
        for entry in results[name][dimension].values:
            part = results[name].sel({dimension: entry})
            cells = {
                "Error / prior width": quote(part, "total_error"),
                "Width / prior width": quote(part, "total_width"),
                "68% coverage": quote(part, "coverage"),
            }
            seen = {"Skies seen": f"{int(part['skies_seen']):,}"} if "skies_seen" in part else {}
            rows.append({dimension.capitalize(): entry} | cells | seen)
        report.table(rows, caption)
