"""Our code beside the stock libraries, on the same work and with equal outputs checked.

    OMP_NUM_THREADS=1 python benchmarks/peers.py [case ...]

Both sides of a training use the same optimizer, and the peer the faster of float32 and bfloat16.
"""

import copy
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import nystrom_attention
import stock
import torch
from timing import cpu_seconds, duration, peak_mib, print_table, side_by_side
from torch_geometric.loader import DataLoader

from uhecr import data, interpret, models, nn, simulate, training
from uhecr._memory import reusing_memory
from uhecr.training.fitting import _optimizer

Result = Iterable[tuple[str, float, float]]
"""The work, our seconds, and the peer's."""


def require_equal(ours: Any, theirs: Any, tolerance: float = 2e-3) -> None:
    ours, theirs = (torch.as_tensor(values).detach().double() for values in (ours, theirs))
    assert (ours - theirs).nan_to_num().norm() < tolerance * theirs.nan_to_num().norm()


def nystrom_layer() -> Result:
    for landmarks in (8, 32, 64):
        ours = nn.NystromAttention(64, 8, 8, landmarks, residual=False)
        theirs = nystrom_attention.NystromAttention(64, 8, 8, landmarks, residual=False)
        theirs.load_state_dict(ours.state_dict())
        x = torch.randn(4, 4096, 64, requires_grad=True)
        require_equal(ours.pool(x[:1]), theirs(x[:1]).mean(dim=1))
        works = [partial(backward, f, x) for f in (ours.pool, lambda x, f=theirs: f(x).mean(dim=1))]
        yield (
            f"Nyström layer with pooling, 4 × 4,096 tokens, {landmarks} landmarks",
            *side_by_side(*works),
        )


def backward(function: Callable[..., torch.Tensor], *inputs: Any) -> None:
    function(*inputs).square().sum().backward()


def step(
    optimizer: Any, loss: Callable[..., torch.Tensor], *batch: Any, halved: bool = False
) -> None:
    with torch.autocast("cpu", enabled=halved):
        value = loss(*batch).mean()
    optimizer.zero_grad()
    value.backward()
    torch.nn.utils.clip_grad_norm_([g["params"][0] for g in optimizer.param_groups], 1.0)
    optimizer.step()


def plain_sky() -> models.SkyNetwork:
    """Return the network that the library's layer can express: one layer, and no steering."""
    scenario = simulate.SkyScenario()
    model = models.SkyNetwork(scenario, depth=1, landmarks=2, summary="attention")
    model.loss(model.examples(scenario.sample(16))[:])  # sets the scales of its summary
    return model.eval()


def sky_step() -> Result:
    peers = {
        "one plain layer": (plain_sky(), stock.StockSky),
        "two steered layers": (models.pretrained("sky"), stock.stored_tokens),
    }
    for name, (ours, peer) in peers.items():
        theirs, sets = peer(copy.deepcopy(ours)), ours.examples(ours.scenario.sample(64))
        require_equal(ours.loss(sets[0]), theirs.loss(sets[0]), 0.02)
        optimizers = _optimizer(ours.train(), 0), _optimizer(theirs.train(), 0)

        def stock_step(
            theirs: Any = theirs, sets: Any = sets, optimizer: Any = optimizers[1]
        ) -> None:
            optimizer.zero_grad()
            for first in range(0, 64, 4):  # in pieces, which is faster than the whole batch
                theirs.loss(sets[first : first + 4]).mean().backward()
            optimizer.step()

        works = partial(step, optimizers[0], ours.loss, sets[:]), stock_step
        yield f"Sky training step, 64 skies, {name}", *side_by_side(*works, repeats=3)


def attention_maps() -> Result:
    model = plain_sky()
    skies, theirs = model.scenario.sample(1000), stock.StockSky(model)

    def ours(skies: Any) -> np.ndarray:
        return (
            interpret.sky_map(interpret.attention(model, skies), skies.l, skies.b)
            .attention[0]
            .values
        )

    few = skies.isel(sky=slice(10))
    require_equal(ours(few), theirs.sky_map(few))
    peak_mib(reset=True)
    seconds, peak = cpu_seconds(partial(ours, skies)), peak_mib()
    work = f"Attention maps of 1,000 skies, in {peak:.0f} MiB; the peer timed on 10"
    yield work, seconds, 100 * cpu_seconds(partial(theirs.sky_map, few))


def shower_training() -> Result:
    with tempfile.TemporaryDirectory() as folder:
        simulate.write_showers(f"{folder}/showers", 16_384)
        showers = data.open(f"{folder}/showers")
        for name, peer in (
            ("transformer", stock.StockTransformer),
            ("hexconv", stock.StockHexConv),
        ):
            ours = models.pretrained(f"shower-{name}")
            theirs, one = peer(copy.deepcopy(ours)).train(), showers.isel(event=[0])
            batch = next(stock.padded_batches(one, list(ours.targets)))
            require_equal(ours.loss(ours.examples(one)[0]), theirs.loss(*batch))
            optimizer = _optimizer(theirs, 0.05)

            def epoch(
                events: int, halved: bool, theirs: Any = theirs, optimizer: Any = optimizer
            ) -> None:
                for batch in stock.padded_batches(
                    showers.isel(event=slice(events)), list(theirs.ours.targets)
                ):
                    step(optimizer, theirs.loss, *batch, halved=halved)

            trials = side_by_side(partial(epoch, 384, False), partial(epoch, 384, True), repeats=1)
            training.fit(ours, one, epochs=1)
            works = (
                partial(training.fit, ours, showers, epochs=1),
                partial(epoch, 16_384, trials[1] < trials[0]),
            )
            yield f"{type(ours).__name__}, 16,384 events from a store", *map(cpu_seconds, works)


def graph_batches() -> Result:
    showers = simulate.showers(1280)
    graphs = data.ShowerGraphs(showers, ["xmax"])
    loader = DataLoader(
        [data.to_graph(showers, k, ["xmax"]) for k in range(1280)], 128, shuffle=True
    )
    first = next(iter(DataLoader(loader.dataset, 128)))
    assert all(torch.equal(graphs[:128][key], value) for key, value in first.items())
    picks = np.random.default_rng(0).permutation(1280).reshape(10, 128)

    def exhaust(batches: Iterable[Any]) -> None:
        for _ in batches:
            pass

    works = lambda: exhaust(graphs[p] for p in picks), partial(exhaust, loader)
    yield "Ten graph batches of 128 showers", *side_by_side(*works, repeats=20)


def loading() -> None:
    """Print the share of a training that goes to reading a store, and to waiting for data."""
    with tempfile.TemporaryDirectory() as folder:
        simulate.write_showers(f"{folder}/showers", 40_000)
        showers = data.open(f"{folder}/showers")
        model, start = models.ShowerTransformer(showers), (time.process_time(), time.thread_time())
        last = training.fit(model, showers, epochs=1).isel(record=-1)
        total, main = time.process_time() - start[0], time.thread_time() - start[1]
    waits = last.waiting / last.seconds
    print(f"Showers: reading takes {1 - main / total:.1%} of the CPU; the step waits {waits:.1%}")
    scenario = simulate.SkyScenario()
    last = training.fit(models.SkyNetwork(scenario), scenario, n_skies=3200).isel(record=-1)
    waits = last.waiting / last.seconds
    print(f"Skies: {last.examples / last.seconds:.0f} a second; the step waits {waits:.1%}")


CASES = {
    f.__name__: f for f in (attention_maps, nystrom_layer, sky_step, shower_training, graph_batches)
}


def main() -> None:
    rows, names = [], sys.argv[1:] or [*CASES, "loading"]
    for case in (CASES[name] for name in names if name != "loading"):
        with reusing_memory():  # as in training.fit, and here for both sides
            for work, ours, theirs in case():
                times = {"`uhecr`": duration(ours), "Peer": duration(theirs)}
                rows.append({"Work": work, **times, "Ratio": f"{theirs / ours:.1f}x"})
    if rows:
        print_table(rows)
    if "loading" in names:
        loading()


if __name__ == "__main__":
    main()
