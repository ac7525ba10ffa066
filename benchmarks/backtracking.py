"""Speed against error of backtracking, beside CRPropa 3's Cash–Karp integrator.

CRPropa must be compiled, so its figures are a table: one core of an AMD Zen 5, called from C++, on
the same rays. They are scaled to this machine by the time of ``numpy.sin``.

    python benchmarks/backtracking.py [figure.png]
"""

import sys
from functools import partial

import numpy as np
from timing import best_seconds, print_table

from uhecr import geometry, physics, plot

# Rays per CPU-second, and the median and 99th-percentile errors in degrees, by CRPropa's tolerance.
CRPROPA = {
    "JF12": {
        1e-7: (9180, 1.0e-4, 0.0019),
        1e-6: (12400, 9.5e-4, 0.018),
        1e-5: (18200, 0.0083, 0.16),
        1e-4: (37100, 0.043, 1.5),
        1e-3: (68300, 0.090, 5.5),
    },
    "UF23_base": {
        1e-7: (9430, 5.7e-6, 0.0018),
        1e-6: (13500, 7.7e-5, 0.012),
        1e-5: (15800, 9.9e-4, 0.062),
        1e-4: (28400, 0.014, 0.37),
        1e-3: (35000, 0.058, 2.9),
    },
}
CRPROPA_SINE_SECONDS = 0.186
TOLERANCES = (1e-6, 1e-5, 2e-4, 1e-3, 1e-2)


def main() -> None:
    rng = np.random.default_rng(1)
    l, b = 360 * rng.random(4000), np.degrees(np.arcsin(2 * rng.random(4000) - 1))
    rigidity = 2 * 50 ** rng.random(4000)
    sine = best_seconds(partial(np.sin, rng.uniform(0, 10, 10**7)), 7)
    scale = CRPROPA_SINE_SECONDS / sine
    print(f"numpy.sin takes {sine:.3f} s, so CRPropa's rates are multiplied by {scale:.2f}.\n")

    rows, curves = [], {}
    for field, peer in CRPROPA.items():
        trace = partial(physics.backtrack, field, l, b, rigidity, workers=1)
        truth, ours = trace(tolerance=1e-10), []
        for tolerance in TOLERANCES:
            rate = len(l) / best_seconds(partial(trace, tolerance=tolerance), 7)
            error = geometry.angular_distance(*trace(tolerance=tolerance), *truth)
            median, tail = np.percentile(error, [50, 99])
            ours.append((rate, median, tail))
            no_worse = median <= peer[1e-5][1] and tail <= peer[1e-5][2]
            rows.append(
                {
                    "Field": field,
                    "Tolerance": f"{tolerance:g}",
                    "Rays per CPU-second": f"{rate:,.0f}",
                    "Median error": f"{median:.1e}°",
                    "99% error": f"{tail:.1e}°",
                    "Against CRPropa at 1e-5": f"{rate / (scale * peer[1e-5][0]):.1f}x"
                    if no_worse
                    else "larger error",
                }
            )
        curves[field] = {
            "uhecr": np.array(ours),
            "CRPropa": np.array([*peer.values()]) * [scale, 1, 1],
        }
    print_table(rows)

    if len(sys.argv) > 1:
        with plot.style():
            figure, axes = plot.panels(1, 2, sharey=True)
            for ax, (field, both) in zip(axes, curves.items(), strict=True):
                for k, (name, curve) in enumerate(both.items()):
                    ax.loglog(curve[:, 1], curve[:, 0], f"C{k}o-", ms=3, label=f"{name}, median")
                    ax.loglog(curve[:, 2], curve[:, 0], f"C{k}o:", ms=3, label=f"{name}, 99%")
                ax.set(title=field, xlabel="Error [°]")
            axes[0].set_ylabel("Rays per CPU-second")
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
            figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
