"""The attention study's report."""

import numpy as np
import xarray as xr

from uhecr import geometry, plot
from uhecr.benchmarks.attention import findings
from uhecr.benchmarks.attention.measurements import TYPICAL_RIGIDITY
from uhecr.benchmarks.study import Results, quote


def introduction(report: plot.Report, results: Results) -> None:
    """State the verdict and the table of claims, and show one sky."""
    headline = findings.summary(results)
    report.text(headline["verdict"], lead=True)
    report.text(
        "This repeats section 3 of arXiv:2505.21042. The Nyströmformer with eight heads, the "
        "flow, and the definitions of the maps and of the separation are the paper's. The "
        "field's parametrisation, the parametric simulator, the network's details, the controls "
        f"and the exact limit are ours. The network was trained on {headline['training_skies']:,} "
        "skies, and never told which particles are signal."
    )
    report.table(
        headline["claims"],
        "The paper's claims. Intervals are over test skies, for this one training.",
    )
    ax = plot.mark_sources(results["sources"], plot.particles(results["example"]))
    report.figure(
        "sky", ax, "The paper's Fig. 5: sources, signal by energy, and background in grey."
    )


def attention(report: plot.Report, results: Results) -> None:
    """Show the maps, the separation and the attributions, each beside its controls."""
    maps, heads, images = results["maps"], results["heads"], results["images"]
    report.heading("Where the heads look")
    figure = plot.attention_maps(maps.sel(run="trained"), results["sources"])
    for ax in figure.axes[:-1]:
        plot.mark_sources(
            images, ax, marker="o", s=60, color="none", edgecolors="cyan", linewidths=1.2
        )
    brightest = ", ".join(
        f"{n} ({share:.0%})"
        for n, share in zip(images["name"].values, images["share"].values, strict=True)
    )
    report.figure(
        "attention_maps",
        figure,
        f"The paper's Fig. 6, over {int(maps['skies'].max()):,} skies. Stars are sources. Circles "
        f"mark the densest deflected image of those that give the most signal: {brightest}.",
    )
    rows = []
    for head in heads["head"].values:
        ours, split = (
            heads.sel(run="trained", head=head),
            results["separation"].sel(run="trained", head=head),
        )
        rows.append(
            {
                "Head": head,
                "Peak l, b": f"{ours['peak_l']:.0f}°, {ours['peak_b']:.0f}°",
                "Nearest source": ours["nearest_source"].item(),
                "Its distance": f"{ours['source_distance']:.0f}°",
                "Concentration": quote(ours, "concentration"),
                "p": f"{ours['p_value']:.2g}",
                "Signal / background": quote(split, "ratio"),
                "Signal / matched": quote(split, "matched_ratio"),
                "AUC": quote(split, "auc", 3),
            }
        )
    report.table(
        rows,
        "Matched background lies where the signal lies, at the same energy; what is left of the "
        "ratio is owed to Xmax, and to partners that are not exactly alike. Nyström attention is "
        f"approximate: up to {float(heads['negative_tokens'].sel(run='trained').max()):.1%} of a "
        "head's column sums are negative, and its total-variation distance from exact softmax on "
        f"the same weights is up to {float(results['approximation']['distance'].max()):.2f}.",
    )

    mean = maps["attention"].mean("head").assign_attrs(maps["attention"].attrs)
    figure, axes = plot.sky_panels(1, 3, width=3.4)
    low, high = max(float(mean.min()), float(mean.max()) / 300), float(mean.max())
    for ax, run in zip(axes, mean["run"].values, strict=True):
        plot.healpix_map(
            mean.sel(run=run).clip(min=low), ax, norm="log", cmap="magma", vmin=low, vmax=high
        ).set_title(run)
    alike = float(xr.corr(mean.sel(run="trained"), mean.sel(run="isotropic")))
    report.figure(
        "controls",
        figure,
        "The mean over heads, beside that of untrained weights, and of the trained network on "
        f"skies without any signal. The first and the last correlate at {alike:.2f}: to that "
        "extent a map shows where the network has learned to look, and not what it has found.",
    )

    report.heading("Signal and background")
    figure, axes = plot.panels(2, -(-heads.sizes["head"] // 2), size=(2.6, 2.3))
    for ax, head in zip(axes, heads["head"].values, strict=False):
        plot.separation(results["separation"].sel(run="trained", head=head), ax).locator_params(
            axis="x", nbins=4
        )
    for ax in axes[1:]:
        ax.legend().remove()
    report.figure(
        "separation",
        figure,
        "The paper's Fig. 7: each sky's summed attention of signal, and of equally many "
        "background particles.",
    )
    labelled = {
        "Attention, mean of the heads": results["all_heads"].sel(run="trained"),
        "The same, untrained": results["all_heads"].sel(run="untrained"),
        "Exact signal probability, averaged over the prior": results["best_classifier"].sel(
            knowing="prior"
        ),
        "Exact signal probability, at the true coefficients": results["best_classifier"].sel(
            knowing="truth"
        ),
    }
    report.table(
        [{"Score": name, "AUC": quote(r, "auc", 3)} for name, r in labelled.items()],
        "Attention against the limit.",
    )
    ax = plot.intervals(results["attributions"], "importance", "weights")
    report.figure(
        "attributions",
        ax,
        "Integrated gradients of the attention on the signal, from a baseline in which those "
        "particles are background ones. They converge within "
        f"{float(results['attributions']['convergence_error'].max()):.1%}.",
    )


def posterior(report: plot.Report, results: Results) -> None:
    """Show the calibration, and the network beside the exact posterior."""
    calibration, compared = results["calibration"], results["against_exact"]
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
        plot.rank_histogram(rank, ax).set_title(name)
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
        f"Expected coverage, and the contraction from the prior on {compared.attrs['skies']} "
        "skies.",
    )
    rows = [
        {
            "Posterior": name,
            "Error / prior width": quote(r, "total_error"),
            "Width / prior width": quote(r, "total_width"),
        }
        for name, r in (
            ("Network, all test skies", results["contraction"]),
            *(
                (f"{m.capitalize()}, {compared.attrs['skies']} skies", compared.sel(approach=m))
                for m in ("network", "exact")
            ),
        )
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

    rays, ax = results["deflections"], plot.sky_panels(width=8)[1][0]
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
