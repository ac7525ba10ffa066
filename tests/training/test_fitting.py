from functools import partial

import numpy as np
import pytest
import torch

from uhecr import data, interpret, models, simulate, training
from uhecr.training import loop


def small(grid):
    torch.manual_seed(0)
    return models.ShowerTransformer(grid, width=20, layers=1)


def same_weights(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.parameters(), b.parameters(), strict=True))


def test_a_network_learns_with_honest_errors(grid):
    model, test = small(grid), simulate.showers(1000, seed=2)
    history = training.fit(
        model, simulate.showers(6000, seed=1), epochs=4, batch_size=32, learning_rate=0.01
    )
    result = interpret.accuracy(training.predict(model, test), test)
    assert history.examples[-1] == 24_000
    assert result.resolution.sel(target="xmax") < 0.6 * test.xmax.std()
    assert result.resolution.sel(target="energy") < 0.16
    assert np.allclose(result.pull_width, 1, atol=0.15)


def test_interrupted_training_from_a_store_gives_the_same_weights(
    grid, showers, tmp_path, monkeypatch
):
    options = {"epochs": 2, "batch_size": 32, "watch": ["positional_encoding"]}
    expected = training.fit(undisturbed := small(grid), showers, **options)
    data.write(showers, tmp_path / "showers")
    options |= {"source": data.open(tmp_path / "showers"), "checkpoint": tmp_path / "checkpoint"}
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    model, calls = small(grid), iter(range(25))
    model.encoder.register_forward_hook(lambda *_: None if next(calls, None) is not None else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        training.fit(model, **options)
    history = training.fit(resumed := small(grid), **options)
    assert same_weights(undisturbed, resumed)
    assert history.drop_vars(times := ["seconds", "waiting"]).identical(expected.drop_vars(times))
    with pytest.raises(FileExistsError, match="another seed"):
        training.fit(small(grid), seed=1, **options)


def test_a_nan_loss_stops_before_it_reaches_the_weights(grid, showers):
    model = small(grid)
    model.head.register_forward_hook(lambda _, __, output: output * np.nan)
    with pytest.raises(FloatingPointError, match="loss is not finite at step 0"):
        training.fit(model, showers, epochs=1)
    assert all(
        map(partial(torch.allclose, atol=1e-4), model.parameters(), small(grid).parameters())
    )


def test_a_time_budget_is_kept(grid, showers):
    seconds = training.fit(small(grid), showers, seconds=0.3).seconds
    assert seconds[-2] < 0.3 <= seconds[-1]


def test_bad_requests_are_named(grid, showers):
    with pytest.raises(ValueError, match="exactly one of"):
        training.fit(small(grid), showers)
    with pytest.raises(ValueError, match="xmax must be known"):
        training.fit(
            small(grid), showers.assign(xmax=showers.xmax.where(showers.mass > 1)), epochs=1
        )
    with pytest.raises(ValueError, match="muon_number"):
        training.fit(small(grid), showers.drop_vars("muon_number"), epochs=1)


def test_a_nan_loss_keeps_the_last_good_checkpoint(grid, showers, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    model, calls = small(grid), iter(range(3))
    model.head.register_forward_hook(lambda _, __, y: y if next(calls, -1) >= 0 else y * np.nan)
    with pytest.raises(FloatingPointError, match="step 3"):
        training.fit(model, showers, epochs=1, checkpoint=tmp_path / "checkpoint")
    steps = []
    (resumed := small(grid)).head.register_forward_hook(lambda *_: steps.append(1))
    training.fit(resumed, showers, epochs=1, checkpoint=tmp_path / "checkpoint")
    training.fit(undisturbed := small(grid), showers, epochs=1)
    assert len(steps) == 2 and same_weights(resumed, undisturbed)


def test_a_noisy_sky_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    scenario, options = simulate.SkyScenario(n_particles=70), {"n_skies": 48, "batch_size": 8}

    def network():
        torch.manual_seed(0)
        return models.SkyNetwork(scenario, width=64)

    model, calls = network(), iter(range(4))
    model.head.register_forward_hook(lambda *_: None if next(calls, -1) >= 0 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        training.fit(model, scenario, checkpoint=tmp_path / "checkpoint", **options)
    training.fit(resumed := network(), scenario, checkpoint=tmp_path / "checkpoint", **options)
    training.fit(undisturbed := network(), scenario, **options)
    assert models.fingerprint(resumed) == models.fingerprint(undisturbed)


def test_a_flipped_bit_in_a_checkpoint_or_model_is_an_error(grid, showers, tmp_path, rng):
    def train():
        training.fit_and_save(small(grid), showers, tmp_path / "model", epochs=0.5)

    train()
    load = partial(models.load, tmp_path / "model")
    files = {"model.checkpoint": train, "model/weights.safetensors": load, "model/model.json": load}
    for name, read in files.items():
        original = (tmp_path / name).read_bytes()
        for place in rng.integers(len(original), size=4):
            damaged = bytearray(original)
            damaged[place] ^= 1
            (tmp_path / name).write_bytes(damaged)
            with pytest.raises(ValueError, match=r"damaged|format"):
                read()
        (tmp_path / name).write_bytes(original)
