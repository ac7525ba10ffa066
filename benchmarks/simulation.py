"""Showers and skies per CPU-second, in small and in large calls.

OMP_NUM_THREADS=1 python benchmarks/simulation.py [python of an environment with astrotools 1.5.0]

astrotools needs NumPy below 1.24, and so an environment of its own.
"""

import subprocess
import sys
from functools import partial

from timing import best_seconds, print_table

from uhecr import simulate

# The nearest that astrotools comes to the default sky: no field, and only turbulent smearing.
ASTROTOOLS = """
import time
import numpy as np
from astrotools import simulations

def draw(n):
    sim = simulations.ObservedBound(nside=32, nsets=n, ncrs=4000)
    sim.set_energy(log10e_min=np.log10(26e18))
    sim.set_charges("mixed")
    sim.set_xmax()
    sim.set_sources(26)
    sim.set_rigidity_bins(np.linspace(18.2, 19.4, 15))
    sim.smear_sources(delta=0.1, dynamic=True)
    sim.apply_exposure(zmax=80)
    sim.arrival_setup(fsig=0.1)
    return sim.get_data(convert_all=True)

draw(2)
start = time.process_time()
draw(500)
print(500 / (time.process_time() - start))
"""


def main() -> None:
    scenario, rates = simulate.SkyScenario(), {}
    for name, draw, sizes in (
        ("showers", simulate.showers, (256, 20_000)),
        ("skies", scenario.sample, (8, 500)),
    ):
        for n in sizes:
            rates[f"{n:,} {name}"] = n / best_seconds(partial(draw, n), 3)
    if len(sys.argv) > 1:
        peer = subprocess.run([sys.argv[1], "-c", ASTROTOOLS], stdout=subprocess.PIPE, check=True)
        rates["500 skies, astrotools"] = float(peer.stdout.split()[-1])
    print_table([{"Call": name, "Per CPU-second": f"{rate:,.0f}"} for name, rate in rates.items()])


if __name__ == "__main__":
    main()
