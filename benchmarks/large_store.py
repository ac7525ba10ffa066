"""Write, train on and interpret a store several times the size of a memory cap of 2 GB.

    python benchmarks/large_store.py FOLDER

The process ends with an error if its resident memory ever passes the cap.
"""

import os
import sys
import threading
import time
from pathlib import Path

from timing import duration, peak_mib, print_table

from uhecr import data, interpret, models, simulate, training

CAP_MIB = 2e9 / 2**20
SKIES = 110_000


def watch() -> None:
    while peak_mib() < CAP_MIB:
        time.sleep(0.05)
    print("the memory cap was passed", file=sys.stderr)
    os._exit(1)


def main() -> None:
    threading.Thread(target=watch, daemon=True).start()
    path, rows = Path(sys.argv[1]), []
    model = models.SkyNetwork(simulate.SkyScenario(), width=64)

    steps = {
        "write": lambda: simulate.write_skies(path, SKIES),
        "train one epoch": lambda: training.fit(model, data.open(path), epochs=1),
        "map the attention of every sky": lambda: interpret.attention_map(model, data.open(path)),
    }
    for name, work in steps.items():
        start = time.perf_counter()
        work()
        seconds, peak = time.perf_counter() - start, peak_mib(reset=True)
        rows.append({"Step": name, "Time": duration(seconds), "Peak memory": f"{peak:.0f} MiB"})
    size = sum(file.stat().st_size for file in path.rglob("*"))
    print(f"{SKIES:,} skies take {size / 1e9:.1f} GB on disk.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
