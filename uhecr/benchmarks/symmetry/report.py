"""The main sections of the symmetry study's report."""

import xarray as xr
from matplotlib.figure import Figure

from uhecr import plot
from uhecr.benchmarks.study import Results, quote
from uhecr.benchmarks.symmetry import findings
from uhecr.benchmarks.symmetry.measurements import over_seeds


def introduction(report: plot.Report, results: Results, simulated: bool) -> None:
    """State the verdict, and what it rests on."""
    report.text(findings.conclusion(results)[1], lead=True)
    seeds = results["cost"].sizes["seed"]
    report.text(
        "This repeats section 2 of arXiv:2505.21042. The 130 latent values, the trainable "
        "positional encoding and the cosine maps are the paper's. The training settings, the "
        "baselines, the controls and every test are ours. The Transformer is given no coordinates "
        "and no rotated copies of events. "
        + (
            "The showers come from a parametric simulator, so resolutions are optimistic. "
            if simulated
            else ""
        )
        + (
            f"Tables give means over {seeds} trainings on the same showers, with 95% intervals; "
            "maps and histograms show the first."
            if seeds > 1
            else "Brackets are 95% intervals for this one training; --seeds N shows the spread "
            "between trainings."
        )
    )


def encodings(report: plot.Report, results: Results) -> None:
    """Show the cosine maps and, if the array has a symmetry, the tests."""
    cosine = results["cosine"]["cosine"].isel(seed=0)
    report.heading("Positional encodings")
    report.figure(
        "cosine_similarity",
        plot.cosine_panels(cosine.sel(run="transformer")),
        "The paper's Fig. 3: the cosine between the encoding of the red sensor and all others.",
    )
    if "orbits" in results:
        _orbit_tests(report, results, cosine)


def _orbit_tests(report: plot.Report, results: Results, cosine: xr.DataArray) -> None:
    orbits, neighbour = results["orbits"], int((cosine["orbit"] == 1).argmax("sensor"))
    radii = ", ".join(f"{radius:.0f}" for radius in orbits["radius"].values[1:4])
    report.table(
        findings.orbit_rows(orbits),
        "Mean cosines. An orbit is a set of sensors that the array's symmetries exchange; orbits "
        f"1, 2 and 3 lie {radii} m from the centre. The score is the mean within orbits minus the "
        "mean between them, and p tests it against permutations of the sensors. The controls have "
        "the Transformer's settings. Outer sensors are seldom hit, and grow alike for any target, "
        "which lifts a control's score; the inner orbits tell the runs apart.",
    )
    runs = [str(run) for run in cosine["run"].values]
    figure, axes = plot.panels(2, len(runs), size=(2.4, 2.2))
    pairs = orbits["pair_cosine"].isel(seed=0)
    for ax, below, run in zip(axes, axes[len(runs) :], runs, strict=False):
        plot.hex_map(cosine.sel(run=run).isel(reference=neighbour), ax, colorbar=False).set_title(
            run
        )
        image = below.imshow(pairs.sel(run=run), vmin=-1, vmax=1, origin="lower")
        below.set(xlabel="Orbit", ylabel="Orbit")
        below.locator_params(integer=True)
    figure.colorbar(image, ax=axes, label="Cosine similarity", shrink=0.7)
    report.figure(
        "controls",
        figure,
        "The Transformer beside its controls: one cosine map, and the mean cosine of each pair of "
        "orbits. Shuffled labels leave only the sensors' occupancy to learn. The arrival direction "
        "is a target that turns with the shower.",
    )

    figure, axes = plot.panels(1, 3)
    plot.null_test(orbits.isel(seed=0).sel(run="transformer"), ax=axes[0])
    plot.curves(over_seeds(results["growth"]), "events_seen", "score", "run", axes[1])
    axes[1].locator_params(axis="x", nbins=4)
    plot.intervals(over_seeds(results["intervention"]), "increase", ax=axes[2])
    axes[2].set(xscale="symlog", xlabel="Increase of the loss")
    report.figure(
        "orbit_tests",
        figure,
        "Left: the orbit score against permuted sensors. Middle: the score during training. "
        "Right: the change of the test loss, a negative log-likelihood for each target, when the "
        "trained encodings are replaced.",
    )


def networks(report: plot.Report, results: Results) -> None:
    """Compare the networks with each other and with the classical reconstruction."""
    accuracy, trained = over_seeds(results["accuracy"]), results["cost"]["model"].values
    report.heading("Networks at equal training time")
    if "gain" in results:
        report.text(_against_classical(over_seeds(results["gain"]).isel(target=0)))
    report.table(
        findings.model_rows(results),
        "The equivariance error is the root-mean-square change of the prediction, in the target's "
        "units, when a shower is turned or mirrored. hexconv and equivariant have these "
        "symmetries built in, so theirs is rounding.",
    )
    report.table(
        findings.accuracy_rows(accuracy),
        "Honest uncertainties give a pull width of 1, with 68% of events within 1σ.",
    )
    figure, axes = plot.panels(1, accuracy.sizes["target"], size=(3.3, 2.0))
    for ax, target in zip(axes, accuracy["target"].values, strict=True):
        part = accuracy.sel(target=target)
        plot.intervals(part, "resolution", ax=ax)
        ax.set_xlabel(f"Resolution of {target} [{part['unit'].item()}]", parse_math=False)
    report.figure("resolution", figure, "Resolutions on the test showers.")

    residuals = results["residuals"].isel(seed=0)
    figure, axes = plot.panels(1, len(trained), size=(3.3, 2.7), sharey=True)
    for ax, model in zip(axes, trained, strict=True):
        plot.pulls(residuals.sel(model=model), ax).set_title(model)
    report.figure("pulls", figure, "Pulls; the outermost bins include all beyond them.")
    if "equivariance" in results:
        figure = equivariance_figure(over_seeds(results["equivariance"]))
        report.figure("equivariance", figure, EQUIVARIANCE_CAPTION)


def _against_classical(gain: xr.Dataset) -> str:
    margins = [
        f"{model} by {quote(gain.sel(model=model), 'gain')}"
        + ("" if gain["gain_low"].sel(model=model) > 0 else ", which is no clear gain")
        for model in gain["model"].values
    ]
    return (
        f"On the same test showers, the resolution of {gain['target'].item()} is better than the "
        f"classical reconstruction's for: {'; '.join(margins)}."
    )


EQUIVARIANCE_CAPTION = (
    "Equivariance error as a share of the difference between unrelated events. The first half of "
    "the symmetries are rotations, and the second mirrors. Values near 1e-7 are rounding."
)


def equivariance_figure(error: xr.Dataset) -> Figure:
    """Draw the equivariance error by target, and by symmetry for the first target."""
    figure, axes = plot.panels(1, 2, size=(4.2, 2.7))
    plot.intervals(error, "relative", "model", axes[0]).set(xscale="log", xlabel="Relative error")
    first = error.isel(target=0, symmetry=slice(1, None))
    split = (first["by_symmetry"] / first["null"]).to_dataset(name="relative_error")
    plot.curves(split, "symmetry", "relative_error", "model", axes[1], marker="o", ms=3)
    axes[1].set_yscale("log")
    axes[1].set_title(first["target"].item(), parse_math=False)
    axes[1].legend().remove()
    return figure
