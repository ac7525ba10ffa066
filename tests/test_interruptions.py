"""Real processes that are killed, run out of space, or write at the same time."""

import multiprocessing
import resource
import time
from contextlib import contextmanager

import numpy as np
import pytest
import xarray as xr

from uhecr import cli, data, models, simulate
from uhecr.simulate import stores


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    slow = [
        "training.loop",
        "training.saving",
        "simulate.air_showers",
        "simulate.stores",
        "models.transformer",
    ]
    context.set_forkserver_preload(["pytorch_optimizer", *(f"uhecr.{name}" for name in slow)])
    return context


def run_with_kills(processes, args, has_progressed, rng, longest):
    """Kill the command three times, each a random while after it has made progress."""
    kills = 0
    while True:
        before = has_progressed()
        (process := processes.Process(target=cli.main, args=(args,))).start()
        while process.is_alive() and has_progressed() == before:
            time.sleep(0.002)
        process.join(rng.uniform(0, longest) if kills < 3 else None)
        if process.exitcode is not None:
            assert process.exitcode == 0
            return kills
        process.kill()
        process.join()
        kills += 1


def changed(path):
    return lambda: path.exists() and path.stat().st_mtime_ns


@contextmanager
def no_space_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_killed_simulation_resumes_to_the_same_data(processes, tmp_path, rng):
    out = tmp_path / "showers"
    args = f"simulate showers --n 33000 --energy-range 1 2 --bins 8 --out {out}".split()
    assert run_with_kills(processes, args, changed(out / "zarr.json"), rng, 0.4) > 0
    expected = simulate.showers(33_000, energy_range=(1.0, 2.0), bins=8)
    xr.testing.assert_identical(data.open(out), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["showers"]


def test_a_killed_training_resumes_to_the_same_weights(processes, showers, tmp_path, rng):
    data.write(showers, tmp_path / "showers")
    args = f"train --data {tmp_path}/showers --epochs 12 --batch-size 32 --out".split()
    progressed = changed(tmp_path / "killed.checkpoint")
    assert run_with_kills(processes, [*args, f"{tmp_path}/killed"], progressed, rng, 0.3) > 0
    cli.main([*args, f"{tmp_path}/whole"])
    assert len({models.fingerprint(models.load(tmp_path / n)) for n in ("killed", "whole")}) == 1
    with pytest.raises(SystemExit, match="another seed"):
        cli.main([*args, f"{tmp_path}/killed", "--seed", "1"])


def test_a_full_disk_loses_nothing(showers, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_PART_EVENTS", 20)
    with no_space_beyond(300_000), pytest.raises(OSError, match="too large"):
        simulate.write_showers(tmp_path / "a", 200)
    with pytest.raises(data.StoreError, match="unfinished"):
        data.open(tmp_path / "a")
    with pytest.raises(FileExistsError, match="another seed"):
        simulate.write_showers(tmp_path / "a", 200, seed=1)
    simulate.write_showers(tmp_path / "a", 200)
    for action in (data.append, lambda *args: data.write(*args, overwrite=True)):
        with no_space_beyond(300_000), pytest.raises(OSError, match="too large"):
            action(showers, tmp_path / "a")
        xr.testing.assert_identical(data.open(tmp_path / "a"), simulate.showers(200))
    data.append(showers.isel(event=[7]), tmp_path / "a")
    assert np.array_equal(data.open(tmp_path / "a").trace[200:], showers.trace[[7]])


def test_a_full_disk_stops_a_training_that_then_resumes(showers, tmp_path):
    data.write(showers, tmp_path / "showers")
    args = f"train --data {tmp_path}/showers --epochs 1 --out".split()
    with no_space_beyond(300_000), pytest.raises(SystemExit, match="too large"):
        cli.main([*args, f"{tmp_path}/full"])
    for name in ("full", "whole"):
        cli.main([*args, f"{tmp_path}/{name}"])
    assert len({models.fingerprint(models.load(tmp_path / n)) for n in ("full", "whole")}) == 1


def test_a_replacement_killed_halfway_restores_the_old_store(showers, tmp_path):
    data.write(showers.isel(event=[0]), tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / ".a.uhecr-old")
    data.append(showers.isel(event=[1]), tmp_path / "a")
    xr.testing.assert_identical(data.open(tmp_path / "a"), showers.isel(event=[0, 1]))


def test_writers_at_the_same_time_take_turns(processes, showers, tmp_path):
    parts = [showers.isel(event=slice(k, k + 50)).load() for k in range(0, 300, 50)]
    writers = [processes.Process(target=data.append, args=(p, tmp_path / "a")) for p in parts]
    for step in ("start", "join"):
        for writer in writers:
            getattr(writer, step)()
    joined = data.open(tmp_path / "a").sortby("event")
    xr.testing.assert_identical(joined, showers.isel(event=slice(300)))


def test_a_second_simulation_into_one_store_is_refused(processes, showers, tmp_path):
    def parts(_):
        yield showers
        (
            other := processes.Process(
                target=data.write, args=(showers[["mass"]], tmp_path / "a", True)
            )
        ).start()
        other.join()
        assert other.exitcode == 1

    data.write_resumably(parts, 600, {}, tmp_path / "a")
    xr.testing.assert_identical(data.open(tmp_path / "a"), showers)
