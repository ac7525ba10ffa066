"""Timing and tables for the benchmarks."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def best_seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """Return the least CPU time of ``repeats`` calls, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Print rows as a Markdown table."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    print()
