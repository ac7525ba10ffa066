"""Dask and DDP, with real local processes."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr
from distributed import Client, LocalCluster

from uhecr import data, interpret, models, simulate
from uhecr.simulate import stores


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        yield cluster.scheduler_address


def test_a_killed_worker_loses_no_showers(address, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_PART_EVENTS", 200)
    with Client(address, set_as_default=False) as client:
        victim, progress = next(iter(client.run(os.getpid).values())), []

    def kill():
        while not (tmp_path / "a").exists():
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)
        progress.append(len(xr.open_zarr(tmp_path / "a", chunks=None).event))

    threading.Thread(target=kill, daemon=True).start()
    simulate.write_showers(tmp_path / "a", 3000, cluster=address)
    assert progress[0] < 3000
    xr.testing.assert_identical(data.open(tmp_path / "a"), simulate.showers(3000))


def test_skies_and_their_interpretation_equal_those_of_one_process(address, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_PART_PARTICLES", 2000)
    scenario = simulate.SkyScenario(n_particles=(60, 80), signal_fraction=0.4)
    simulate.write_skies(tmp_path / "a", 70, scenario=scenario, cluster=address)
    xr.testing.assert_identical(skies := data.open(tmp_path / "a"), scenario.sample(70))
    model, few = models.SkyNetwork(scenario), skies.isel(sky=slice(3))
    for analysis, part in ((interpret.attention, skies), (interpret.attributions, few)):
        xr.testing.assert_allclose(analysis(model, part, cluster=address), analysis(model, part))


SCRIPT = """
import sys, numpy, torch, safetensors.torch
from uhecr import geometry, models, simulate, training

devices, folder = int(sys.argv[1]), sys.argv[2]
scenario = simulate.SkyScenario(n_particles=70)
torch.manual_seed(0)
sky = models.SkyNetwork(scenario, width=8, noise=0).double()
shower = models.ShowerTransformer(geometry.HexGrid(), width=10, layers=1).double()
# For so few skies SOAP's eigenbasis is degenerate, and would turn on the last bit of a gradient.
sky.optimizer_settings = {name: {"as_matrix": False} for name, _ in sky.named_parameters()}
seen = []
sky.summary.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].sum((1, 2)).tolist()))
shared = {"devices": devices, "accelerator": "cpu", "learning_rate": 1e-3, "precision": "float32"}
first = training.fit(sky, scenario, n_skies=28, batch_size=7, **shared)
# The last batch of an epoch has one event, and so leaves one process without any.
second = training.fit(shower, simulate.showers(33), epochs=2, batch_size=16, **shared)
state = {"losses": torch.tensor([*first.loss[1:].values, *second.loss[1:].values])}
state |= {"skies": torch.tensor(seen), "waves": sky.summary.embeddings[0].waves.detach()}
state |= {"encoding": shower.positional_encoding.detach()}
safetensors.torch.save_file(state, f"{folder}/{devices}-{first.attrs['rank']}")
"""


def test_two_ranks_see_different_skies_and_match_one(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    for devices in "12":
        subprocess.run(
            [sys.executable, "train.py", devices, "."], cwd=tmp_path, check=True, timeout=200
        )
    deadline = time.monotonic() + 30
    while not (tmp_path / "2-1").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    one, first, second = (safetensors.torch.load_file(tmp_path / n) for n in ("1-0", "2-0", "2-1"))
    skies = [set(np.round(state["skies"].tolist(), 6)) for state in (one, first, second)]
    assert skies[1] | skies[2] == skies[0] and not skies[1] & skies[2]
    assert len(one["losses"]) == 10
    for name in ("losses", "waves", "encoding"):
        assert torch.equal(first[name], second[name])
        assert torch.allclose(first[name], one[name], atol=1e-4), name
