"""Progress bars that appear on terminals and in notebooks, and stay out of logs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")

_SHOWING = threading.Lock()  # only the outermost piece of work has a bar


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction of the work that is done."""
    console = Console(stderr=True)
    if not ((console.is_terminal or console.is_jupyter) and _SHOWING.acquire(blocking=False)):
        yield lambda fraction: None
        return
    try:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(description, total=1.0)
            yield lambda fraction: bar.update(task, completed=fraction)
    finally:
        _SHOWING.release()


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """Iterate over ``items`` under a progress bar."""
    if len(items) < 2:
        yield from items
        return
    with progress_bar(description) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done / len(items))
