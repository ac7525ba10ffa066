"""The attention report's section on an observed list."""

from uhecr import plot
from uhecr.benchmarks.study import Results, group, quote


def real_sky(report: plot.Report, results: Results) -> None:
    """Show both posteriors of the list, its attention, and how far either can be trusted."""
    real = group(results, "real")
    events, resemblance, evidence = real["events"], real["resemblance"], real["evidence"]
    report.heading("The real sky")
    unlike = resemblance["descriptor"].values[
        resemblance["p_value"] * resemblance.sizes["descriptor"] < 0.05
    ]
    report.text(
        f"The list has {events.sizes['particle']:,} events. "
        + (
            f"It differs from the training skies in: {', '.join(unlike)}. The simulator is thus "
            "wrong in some way, and the results below may be too."
            if len(unlike)
            else "None of the features below tells it from the training skies, which does not show "
            "that the simulator is right."
        )
        + " Everything here assumes the catalogue, the base field and a parametric simulator, "
        "and identifies no source."
    )
    rows = [
        {
            "Feature": name,
            "Observed": f"{r['observed']:.4g}",
            "Training skies": f"{r['simulated_mean']:.4g} ± {r['simulated_spread']:.2g}",
            "p": f"{r['p_value']:.2g}",
        }
        for name, r in (
            (n, resemblance.sel(descriptor=n)) for n in resemblance["descriptor"].values
        )
    ]
    report.table(rows, "Does the real sky resemble the training skies? The p-values are two-sided.")
    statistics = {
        "exact": "ln of the likelihood ratio, averaged over the prior",
        "network": "posterior mean of the signal fraction",
    }
    rows = []
    for method, statistic in statistics.items():
        test, fraction = (
            evidence.sel(approach=method),
            real["posteriors"]["signal_fraction"].sel(approach=method),
        )
        rows.append(
            {
                "Method": method,
                "Signal fraction, median and 95%": "{:.3f} [{:.3f}, {:.3f}]".format(
                    *fraction.quantile([0.5, 0.025, 0.975]).values
                ),
                "Statistic": statistic,
                "Observed": f"{test['observed']:.3g}",
                "p": f"{test['p_value']:.2g}, from {int(test['null'].count())} isotropic skies",
            }
        )
    report.table(
        rows,
        "Evidence for signal, calibrated on isotropic skies. Any anisotropy that the model can "
        "imitate counts, whatever its cause.",
    )
    posteriors = {
        str(m): real["posteriors"].sel(approach=m) for m in real["posteriors"]["approach"].values
    }
    report.figure(
        "real_corner",
        plot.corner(posteriors),
        "The network's posterior of the real sky, and the exact one.",
    )

    figure, axes = plot.sky_panels(1, 3, width=3.6)
    plot.healpix_map(real["map"]["attention"], axes[0], cmap="magma")
    for ax, name in zip(axes[1:], ("attention", "signal_probability"), strict=True):
        plot.particles(events, events[name], ax, cmap="magma_r", s=4)
    report.figure(
        "real_attention",
        figure,
        "The mean attention of the heads by pixel and by event, and each event's exact signal "
        f"probability. Their rank correlation is {quote(events, 'rank_correlation')}.",
    )
