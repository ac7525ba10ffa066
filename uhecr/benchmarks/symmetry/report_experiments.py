"""The symmetry report's section on the further experiments."""

import xarray as xr

from uhecr import plot, stats
from uhecr.benchmarks.study import Results, group, quote
from uhecr.benchmarks.symmetry.findings import in_units, inner_orbits
from uhecr.benchmarks.symmetry.measurements import over_seeds


def further_experiments(report: plot.Report, results: Results) -> None:
    """Show the experiments of the ``paper`` preset."""
    found = group(results, "experiments")
    _learning_curves(report, found["learning_curves"])
    _when_the_pattern_appears(report, found["sector"], found["start_and_decay"])
    _hadronic_models(report, found["hadronic"])
    _geomagnetic_field(report, found["geomagnetic"])


def _learning_curves(report: plot.Report, curves: xr.Dataset) -> None:
    report.heading("What built-in symmetry is worth")
    figure, axes = plot.panels(1, curves.sizes["target"])
    for ax, target in zip(axes, curves["target"].values, strict=True):
        part = curves.sel(target=target)
        plot.curves(part, "training_events", "resolution", "model", ax, marker="o", ms=3)
        ax.set(xscale="log", ylabel=f"Resolution of {target} [{part['unit'].item()}]")
        ax.set_xticks(sizes := part["training_events"].values, [f"{size:,}" for size in sizes])
        ax.minorticks_off()
    report.figure(
        "learning_curves",
        figure,
        "Resolution against the size of the training set, after as many steps as the main runs "
        f"but at most {curves.attrs['epochs']} epochs. Bands are the test sample's uncertainty, "
        "for one training each.",
    )


def _when_the_pattern_appears(report: plot.Report, sector: xr.Dataset, table: xr.Dataset) -> None:
    report.heading("When the pattern appears")
    low, high = sector.attrs["sector"]
    report.figure(
        "one_sector",
        plot.cosine_panels(sector["cosine"]),
        f"Trained only on showers from azimuths {low:g}° to {high:g}°.",
    )
    report.table([inner_orbits(sector)], "The orbit test of that run.")
    rows = [
        {"Start": f"{start:g}", "Decay": f"{decay:g}"}
        | inner_orbits(cell := table.sel(start=start, decay=decay))
        | {"Xmax resolution": in_units(cell.sel(target="xmax"), "resolution")}
        for start in table["start"].values
        for decay in table["decay"].values
    ]
    report.table(rows, "By the width of the encodings' random start, and their weight decay.")


def _hadronic_models(report: plot.Report, accuracy: xr.Dataset) -> None:
    report.heading("Another hadronic model")
    xmax = accuracy.sel(target="xmax")
    rows = [
        {"Tested on": tested}
        | {
            m: in_units(xmax.sel(hadronic_model=tested, model=m), "bias")
            for m in xmax["model"].values
        }
        for tested in xmax["hadronic_model"].values
    ]
    report.table(
        rows,
        "Bias of Xmax for networks trained on EPOS-LHC. In this simulator the hadronic model "
        "changes only the distribution of Xmax, so real differences between models are larger.",
    )


def _geomagnetic_field(report: plot.Report, tests: xr.Dataset) -> None:
    report.heading("The geomagnetic field")
    strength, seeds = float(tests["distortion"][-1]), tests.sizes["seed"]
    rows, broken = [], []
    for order, pattern in ((1, "shift along the field"), (2, "stretch along or across the field")):
        part = tests.sel(order=order)
        off, on = (over_seeds(part.isel(distortion=k)) for k in (0, 1))
        change = stats.mean_interval(
            part["even"].isel(distortion=1) - part["even"].isel(distortion=0)
        )
        broken += [pattern] * bool(change.low > 0)
        rows.append(
            {
                "Pattern": pattern,
                "Share without": quote(off, "even", 3),
                "Share with": quote(on, "even", 3),
                "Difference": quote(xr.Dataset(change.variables("change")), "change", 3),
                "Odd share with": quote(on, "odd", 3),
                "Seeds with p < 0.05": " → ".join(
                    str(int(n)) for n in (part["p_value"] < 0.05).sum("seed")
                ),
            }
        )
    report.text(
        f"With a distortion of κ = {strength:g}, about ten times the real one, and {seeds} seeds, "
        + (
            f"the encodings break the symmetry: they gain a {' and a '.join(broken)}."
            if broken
            else "the encodings show no clear breaking of the symmetry along the field."
        )
    )
    report.table(
        rows,
        "Share of the variation within the orbits of the two inner rings that is even about the "
        "field's direction, without and with the distortion. The odd share is a control.",
    )
