import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings
from matplotlib import pyplot

from uhecr import data, geometry, simulate

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scenario():
    return simulate.SkyScenario()


@pytest.fixture(scope="session")
def skies(scenario):
    return scenario.sample(100, seed=0)


@pytest.fixture(scope="session")
def real_events(reference):
    return data.read_events(reference / "sky/AugerApJS2022_Yr_JD_UTC_Th_Ph_RA_Dec_E_Expo.dat")


@pytest.fixture(autouse=True)
def _seeded_and_tidy():
    torch.manual_seed(0)
    yield
    pyplot.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("UHECR_REFERENCE_DATA")
    if not folder:
        pytest.skip("set UHECR_REFERENCE_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def grid():
    return geometry.HexGrid()


@pytest.fixture(scope="session")
def showers():
    return simulate.showers(600, seed=0, dead_fraction=0.1)


@pytest.fixture(scope="session")
def real_showers(reference):
    folder = reference / "auger"
    return data.read_auger_events(folder / "uhecr_catalog.zip", station_map=folder / "sdMap.csv")
