"""The symmetry report's section on real showers."""

import xarray as xr

from uhecr import plot
from uhecr.benchmarks.study import Results, group, quote
from uhecr.benchmarks.symmetry.report import EQUIVARIANCE_CAPTION, equivariance_figure


def real_showers(report: plot.Report, results: Results) -> None:
    """Show the events, the predictions against Auger's values, and the simulator's check."""
    real = group(results, "real")
    events, predictions = real["events"], real["predictions"]
    report.heading("Real showers")
    flags = predictions.sel(model="transformer")
    causes = ", ".join(flags["out_of_range"].values.tolist())
    counts = [f"{causes.count(c)} in {c}" for c in ("zenith", "energy", "stations") if c in causes]
    total = float((events["signal"] + events["signal_outside_grid"]).sum())
    report.text(
        f"{events.sizes['event']} events of the Pierre Auger Collaboration (Open Data, CC BY-SA "
        f"4.0). {int((~flags['in_range']).sum())} lie outside the trained range"
        f"{' (' + '; '.join(counts) + ')' if counts else ''}, and their predictions say so. "
        f"The grid leaves out {int(events['sensors_outside_grid'].sum())} triggered stations with "
        f"{float(events['signal_outside_grid'].sum()) / total:.1%} of the signal, and another "
        f"{float(events['signal_outside_trace'].sum()) / total:.1%} arrives after the traces end."
    )

    shown = real["displays"]
    figure, axes = plot.panels(shown.sizes["event"], 3, size=(3.4, 2.6))
    for k in range(shown.sizes["event"]):
        event = shown.isel(event=k)
        plot.event_display(event, axes[3 * k : 3 * k + 3])
        title = f"{event['name'].item()}: {event['energy']:.0f} EeV, {event['zenith']:.0f}°"
        axes[3 * k].set_title(title, parse_math=False)
    report.figure("real_events", figure, "The events of least, median and greatest zenith angle.")

    captions = {
        "energy": "Energy against Auger's, below 60°. Scatter is that of the ratio's logarithm.",
        "xmax": "Xmax against the fluorescence telescopes', below 60°, in g/cm². The simulator "
        "is not calibrated on Xmax, and so few events say little about the resolution.",
    }
    for name in [name for name in captions if name in real]:
        rows = []
        figure, axes = plot.panels(1, predictions.sizes["model"], size=(2.7, 2.9), sharey=True)
        for ax, model in zip(axes, predictions["model"].values, strict=True):
            plot.agreement(predictions.sel(model=model), events, name, ax).set_title(model)
            ax.label_outer()
            cell = real[name].sel(model=model)
            if name == "energy":
                ax.set(xscale="log", yscale="log")
                ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if x in (50, 200) else "")
                ax.xaxis.set_major_formatter("{x:g}")
                cells = {
                    "Median ratio": quote(cell, "ratio"),
                    "Scatter [%]": quote(cell, "scatter", 1, 100),
                }
            else:
                cells = {
                    "Mean offset": quote(cell, "offset", 0),
                    "Scatter": quote(cell, "scatter", 0),
                }
            rows.append({"Model": model, "Events": int(cell["events"]), **cells})
        report.table(rows, captions[name])
        report.figure(f"real_{name}", figure, f"Predicted {name} of all events with a reference.")
    report.figure(
        "real_equivariance",
        equivariance_figure(real["equivariance"]),
        f"On the real events. {EQUIVARIANCE_CAPTION}",
    )
    if "simulator" in real:
        _simulator(report, real["simulator"])


def _simulator(report: plot.Report, comparison: xr.Dataset) -> None:
    report.heading("The simulator against the real showers")
    agrees, stations = comparison["agrees"], comparison["stations_agree"]
    report.text(
        f"{int(agrees.sum())} of {agrees.size} profile points and {int(stations.sum())} of "
        f"{stations.size} multiplicities lie within tolerance (20% for signals, 30% for times, "
        "three stations). The simulator was tuned on these events, so this is no independent test."
    )
    report.figure(
        "simulator",
        plot.shower_comparison(comparison),
        "Real showers, and silicon showers simulated at their energies and zenith angles. Grey "
        "bands are the tolerances.",
    )
    rows = [
        {"Zenith": band}
        | {
            f"Stations, {o}": quote(part.sel(origin=o), "stations", 0)
            for o in part["origin"].values
        }
        | {
            f"Saturated, {o}": f"{part['saturated'].sel(origin=o):.0%}"
            for o in part["origin"].values
        }
        for band, part in ((band, comparison.sel(band=band)) for band in comparison["band"].values)
    ]
    report.table(rows, "Median multiplicity, and the share of events with a clipped trace.")
