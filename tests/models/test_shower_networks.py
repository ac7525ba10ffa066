import copy

import numpy as np
import pytest
import torch
import xarray as xr
from scipy.spatial.transform import Rotation

from uhecr import data, geometry, interpret, models, simulate, training

NETWORKS = [models.ShowerTransformer, models.HexConvNet, models.EquivariantNet]


def randomised(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model.double().eval()


@pytest.mark.parametrize(
    ("build", "invariant"),
    [
        (models.ShowerTransformer, 1),
        (models.HexConvNet, 12),
        (lambda grid: models.HexConvNet(grid, mirrors=False), 6),
        (models.EquivariantNet, 12),
    ],
)
def test_exactly_the_built_in_symmetries_hold(build, invariant, grid, showers):
    few = showers.isel(event=slice(20))
    assert (few.status == data.Status.DEAD).any()
    error = interpret.equivariance_error(randomised(build(grid)), few).by_symmetry
    assert error[:invariant].max() < 1e-10
    assert (error[invariant:] > 1e-6).all()


def test_e3nn_network_ignores_any_azimuth_but_not_a_tilt(grid, showers):
    model = randomised(models.EquivariantNet(grid))
    batch = next(data.batches(model, showers, 10))

    def change(axis):
        turned = copy.copy(batch)
        turned.pos = batch.pos @ torch.tensor(Rotation.from_euler(axis, 0.4).as_matrix())
        return (model(turned) - model(batch)).abs().max()

    assert change("z") < 1e-10 < 1e-5 < change("x")


@pytest.mark.parametrize("build", NETWORKS)
def test_events_with_one_station_or_none(build, grid, showers):
    few = showers.isel(event=slice(4)).copy(deep=True)
    few.status[0, 1:] = few.status[3] = data.Status.SILENT
    model = randomised(build(grid))
    batch = next(data.batches(model, few))
    model.loss(batch).mean().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    alone = torch.cat([model(data.to_model(data.to_graph(few, k), model)) for k in range(4)])
    assert torch.allclose(model(batch), alone, atol=1e-10)


def test_transformer_gets_no_geometry(grid, showers):
    model = models.ShowerTransformer(grid).eval()
    batch = next(data.batches(model, showers, 5))
    expected = model(batch)
    del batch.pos, batch.edge_index
    assert torch.equal(model(batch), expected)
    assert model.positional_encoding.shape == (61, 130)


@pytest.mark.parametrize("build", NETWORKS)
def test_saved_models_predict_the_same(build, grid, showers, tmp_path):
    model = randomised(build(grid))
    model.prepare(showers)
    models.save(model, tmp_path / "model")
    few = showers.isel(event=slice(5))
    xr.testing.assert_identical(
        *(training.predict(m, few) for m in (model, models.load(tmp_path / "model")))
    )


def test_damaged_models_and_foreign_folders_are_refused(grid, tmp_path):
    model = models.HexConvNet(grid)
    models.save(model, tmp_path / "model")
    with pytest.raises(FileExistsError, match="other than a uhecr model"):
        models.save(model, tmp_path, overwrite=True)
    weights = tmp_path / "model/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    with pytest.raises(ValueError, match="checksum"):
        models.load(tmp_path / "model")


def test_other_grids_are_refused(showers):
    with pytest.raises(ValueError, match="spacing=750"):
        training.predict(models.ShowerTransformer(geometry.HexGrid(4, 750)), showers)


@pytest.mark.parametrize("labelled", [True, False])
def test_events_beyond_the_training_data_are_marked(labelled, grid):
    model = models.HexConvNet(grid)
    model.prepare(simulate.showers(500, energy_range=(20, 60), zenith_range=(0, 40)))
    for energy, zenith, cause in ((35, 20, ""), (200, 20, "energy|s1000"), (35, 55, "zenith")):
        test = simulate.showers(20, 1, energy_range=(energy,) * 2, zenith_range=(zenith,) * 2)
        flags = training.predict(model, test if labelled else test.drop_vars(["energy", "zenith"]))
        assert (flags.in_range == (cause == "")).all()
        assert flags.out_of_range.astype(str).str.contains(cause).all()


def test_classical_reconstruction_has_honest_errors(showers):
    classical = models.ClassicalReconstruction(simulate.showers(2000, 5, dead_fraction=0.1))
    result = interpret.accuracy(classical.predict(showers), showers)
    assert result.resolution.sel(target="xmax") < 0.5 * showers.xmax.std()
    assert np.allclose(result.pull_width, 1, atol=0.2)


@pytest.mark.parametrize("name", ["transformer", "hexconv", "equivariant"])
def test_training_in_bfloat16_and_by_length_gives_the_same_losses(name, showers):
    model = models.build(name, showers)
    model.prepare(showers)
    graphs = model.examples(showers)[:50]
    expected = model.eval().loss(graphs)
    assert torch.allclose(model.train().loss(graphs), expected, atol=1e-4)
    with torch.autocast("cpu"):
        assert torch.allclose(model.loss(graphs), expected, rtol=0.03, atol=0.01)
