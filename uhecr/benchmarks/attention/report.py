"""The attention study's report."""

import xarray as xr

from uhecr import plot
from uhecr.benchmarks.attention import findings
from uhecr.benchmarks.study import Results, quote


def introduction(report: plot.Report, results: Results) -> None:
    """State the verdict and the table of claims, and show one sky."""
    headline = findings.summary(results)
    report.text(headline["verdict"], lead=True)
    report.text(
        "This repeats section 3 of arXiv:2505.21042. The Nyströmformer with eight heads, the "
        "flow, and the definitions of the maps and of the separation are the paper's. The "
        "network's details and the controls are ours"
        + ", as are the parametric simulator, its field and the exact limit"
        * ("sources" in results)
        + f". The network was trained on {headline['training_skies']:,} skies, and never told "
        "which particles are signal."
    )
    report.table(
        headline["claims"],
        "The paper's claims. Intervals are over test skies, for this one training.",
    )
    ax = plot.particles(results["example"])
    if "sources" in results:
        plot.mark_sources(results["sources"], ax)
    report.figure("sky", ax, "The paper's Fig. 5: one sky, with any known background in grey.")


def maps(report: plot.Report, results: Results) -> None:
    """Show where each head looks, beside the controls."""
    found, heads = results["maps"], results["heads"].sel(run="trained")
    report.heading("Where the heads look")
    figure = plot.attention_maps(found.sel(run="trained"), results.get("sources"))
    caption = f"The paper's Fig. 6, for the last layer, over {int(found['skies'].max()):,} skies."
    if images := results.get("images"):
        for ax in figure.axes[:-1]:
            plot.mark_sources(
                images, ax, marker="o", s=60, color="none", edgecolors="cyan", linewidths=1.2
            )
        shares = zip(images["name"].values, images["share"].values, strict=True)
        caption += (
            " Stars are sources. Circles mark the densest deflected image of those that give the "
            f"most signal: {', '.join(f'{name} ({share:.0%})' for name, share in shares)}."
        )
    report.figure("attention_maps", figure, caption)
    report.table(
        [_head_row(results, head) for head in heads["head"].values],
        "Matched background lies where the signal lies, at the same energy; what is left of the "
        "ratio is owed to Xmax, and to partners that are not exactly alike. Nyström attention is "
        f"approximate: up to {float(heads['negative_tokens'].max()):.1%} of a head's column sums "
        "are negative, and its total-variation distance from exact softmax on the same weights is "
        f"up to {float(results['approximation']['distance'].max()):.2f}.",
    )
    _controls(report, found)


def _head_row(results: Results, head: int) -> dict[str, str]:
    ours = results["heads"].sel(run="trained", head=head)
    row = {"Head": str(head), "Peak l, b": f"{ours['peak_l']:.0f}°, {ours['peak_b']:.0f}°"}
    if "nearest_source" in ours:
        row["Nearest source"] = ours["nearest_source"].item()
        row["Its distance"] = f"{ours['source_distance']:.0f}°"
    row |= {"Concentration": quote(ours, "concentration"), "p": f"{ours['p_value']:.2g}"}
    if "separation" in results:
        split = results["separation"].sel(run="trained", head=head)
        row["Signal / background"] = quote(split, "ratio")
        row["Signal / matched"] = quote(split, "matched_ratio")
        row["AUC"] = quote(split, "auc", 3)
    return row


def _controls(report: plot.Report, maps: xr.Dataset) -> None:
    mean = maps["attention"].mean("head").assign_attrs(maps["attention"].attrs)
    figure, axes = plot.sky_panels(1, mean.sizes["run"], width=3.4)
    low, high = max(float(mean.min()), float(mean.max()) / 300), float(mean.max())
    for ax, run in zip(axes, mean["run"].values, strict=True):
        plot.healpix_map(
            mean.sel(run=run).clip(min=low), ax, norm="log", cmap="magma", vmin=low, vmax=high
        ).set_title(run)
    caption = "The mean over heads, beside that of untrained weights."
    if "isotropic" in mean["run"]:
        alike = float(xr.corr(mean.sel(run="trained"), mean.sel(run="isotropic")))
        caption += (
            " The last is the trained network on skies without any signal. It correlates with the "
            f"first at {alike:.2f}: to that extent a map shows where the network has learned to "
            "look, and not what it has found."
        )
    report.figure("controls", figure, caption)


def separation(report: plot.Report, results: Results) -> None:
    """Show the attention on signal and background, and the best possible classifier."""
    heads = results["separation"]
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
    }
    if limit := results.get("best_classifier"):
        labelled[f"Attention, on the first {limit.attrs['skies']:,} skies"] = limit.sel(
            knowing="attention"
        )
        labelled["There, the exact signal probability over the prior"] = limit.sel(knowing="prior")
        labelled["The same, at the true coefficients"] = limit.sel(knowing="truth")
    report.table(
        [{"Score": name, "AUC": quote(r, "auc", 3)} for name, r in labelled.items()],
        "Attention against the limit. The probability over the prior judges each particle alone. "
        "Attention can pass it, since the other particles tell something of the coefficients.",
    )


def attributions(report: plot.Report, results: Results) -> None:
    """Show the ranking of the inputs."""
    what = "the attention on the signal" if "separation" in results else "the first coefficient"
    ax = plot.intervals(results["attributions"], "importance", "weights")
    report.figure(
        "attributions",
        ax,
        f"Integrated gradients of {what}, from a baseline in which the particles are "
        "random background ones. They converge within "
        f"{float(results['attributions']['convergence_error'].max()):.1%}.",
    )
