"""Timing, memory and tables for the benchmarks."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any


def cpu_seconds(work: Callable[[], Any]) -> float:
    """Return the CPU time of one call, over all threads."""
    start = time.process_time()
    work()
    return time.process_time() - start


def best_seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """Return the least CPU time of ``repeats`` calls, after one call to warm up."""
    work()
    return min(cpu_seconds(work) for _ in range(repeats))


def side_by_side(*works: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Like :func:`best_seconds`, with the calls taking turns, so that they share any drift."""
    times = [[cpu_seconds(work) for work in works] for _ in range(1 + repeats)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def peak_mib(reset: bool = False) -> float:
    """Return this process's largest resident memory, and with ``reset`` start anew. Linux only."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return peak


def duration(seconds: float) -> str:
    """Write a time with two or three digits."""
    return f"{1e3 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Print rows as a Markdown table."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    print(flush=True)
