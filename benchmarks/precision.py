"""Accuracy and speed of the shower Transformer, trained in float32 and in bfloat16.

OMP_NUM_THREADS=1 python benchmarks/precision.py
"""

import numpy as np
import torch
from timing import print_table

from uhecr import interpret, models, simulate, stats, training

SEEDS = 3


def main() -> None:
    showers, test, rows = simulate.showers(80_000), simulate.showers(10_000, seed=1), []
    for precision in ("float32", "bfloat16"):
        runs = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            model = models.ShowerTransformer(showers)
            history = training.fit(model, showers, epochs=1, seed=seed, precision=precision)
            accuracy = interpret.accuracy(training.predict(model, test), test)
            orbits = interpret.orbit_test(model.positional_encoding, showers)
            runs.append([*accuracy.resolution * [1, 100, 100], orbits.score, history.seconds[-1]])
        means = zip(*stats.mean_interval(np.array(runs)), strict=True)
        cells = [f"{value:.2f} ± {high - value:.2f}" for value, _, high in means]
        names = ["Xmax [g/cm²]", "Muon number [%]", "Energy [%]", "Orbit score", "Seconds"]
        rows.append({"Precision": precision} | dict(zip(names, cells, strict=True)))
    print_table(rows)


if __name__ == "__main__":
    main()
