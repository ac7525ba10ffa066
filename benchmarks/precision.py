"""Accuracy of the shower networks, trained in float32 and in bfloat16.

OMP_NUM_THREADS=1 python benchmarks/precision.py [transformer|hexconv]
"""

import sys
from itertools import product

import numpy as np
import torch
from timing import print_table

from uhecr import interpret, models, simulate, stats, training

SEEDS = 3


def main() -> None:
    showers, test, rows = simulate.showers(80_000), simulate.showers(10_000, seed=1), []
    networks = sys.argv[1:] or ("transformer", "hexconv")
    for network, precision in product(networks, ("float32", "bfloat16")):
        runs = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            model = models.build(network, showers)
            training.fit(model, showers, epochs=1, seed=seed, precision=precision)
            accuracy = interpret.accuracy(training.predict(model, test), test)
            runs.append(accuracy.resolution * [1, 100, 100])
        means = zip(*stats.mean_interval(np.array(runs)), strict=True)
        cells = [f"{value:.2f} ± {high - value:.2f}" for value, _, high in means]
        found = zip(("Xmax [g/cm²]", "Muon number [%]", "Energy [%]"), cells, strict=True)
        rows.append({"Network": network, "Precision": precision} | dict(found))
    print_table(rows)


if __name__ == "__main__":
    main()
