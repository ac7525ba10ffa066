"""Work spread over threads or a Dask cluster, with the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Cluster = Any
"""The address of a Dask scheduler, such as ``"tcp://node:8786"``, or a Dask cluster."""


def _ahead(submit: Callable[[T], Any], items: Iterable[T], window: int) -> Iterator[Any]:
    """Yield results in order while ``window`` further tasks are under way."""
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_threads(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Like ``map``, but computed ahead of its consumer by ``workers`` threads."""
    with ThreadPoolExecutor(workers) as pool:
        yield from _ahead(lambda item: pool.submit(function, item), items, workers)


def _apply(function: Callable[[T], R], items: list[T]) -> list[R]:
    return [function(item) for item in items]


def on_cluster(
    function: Callable[[T], R], items: Iterable[T], cluster: Cluster, together: int = 1
) -> Iterator[R]:
    """Like ``map``, but in tasks of ``together`` items on a Dask cluster, unless that is None.

    The scheduler repeats the tasks of a worker that dies.
    """
    if cluster is None:
        yield from map(function, items)
        return
    try:
        import cloudpickle
        from distributed import Client
    except ImportError as error:
        raise ImportError("a cluster needs Dask: install uhecr with its extra [cluster]") from error
    # Each task unpacks a copy of its own, since capture hooks a model and threads would share it.
    packed, source = cloudpickle.dumps(function), iter(items)

    def run(tasks: bytes) -> list[R]:
        return _apply(cloudpickle.loads(packed), cloudpickle.loads(tasks))

    with Client(cluster, set_as_default=False) as client:
        groups = map(cloudpickle.dumps, iter(lambda: list(islice(source, together)), []))
        window = 2 * max(2, sum(client.nthreads().values()))
        for results in _ahead(lambda tasks: client.submit(run, tasks, pure=False), groups, window):
            yield from results
