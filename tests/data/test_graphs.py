import itertools

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from uhecr import data, simulate
from uhecr.data import feeding


def test_batches_equal_pygs_collation(showers):
    picks = [17, 3, 599, 3]
    ours = data.ShowerGraphs(showers, ["xmax"])[picks]
    theirs = Batch.from_data_list([data.to_graph(showers, k, ["xmax"]) for k in picks])
    assert ours.num_graphs == 4 and set(ours.keys()) == set(theirs.keys())
    assert all(torch.equal(ours[key], theirs[key]) for key in ours.keys())  # noqa: SIM118


def test_a_graph_holds_the_triggered_sensors_and_their_neighbours(showers):
    graph, event = data.to_graph(showers, 5), showers.isel(event=5)
    assert np.array_equal(graph.trace, event.trace[event.status == 1])
    close = (torch.cdist(graph.pos, graph.pos) - 1500).abs() < 1
    assert sorted(graph.edge_index.T.tolist()) == close.nonzero().tolist()


def test_a_nan_trace_marks_a_dead_sensor(showers):
    broken, dead = (showers.isel(event=[0]).copy(deep=True) for _ in range(2))
    broken.trace[0, 0, 5], dead.status[0, 0] = np.nan, data.Status.DEAD
    ours, expected = data.to_graph(broken), data.to_graph(dead)
    assert len(ours.x) == (showers.status[0] == 1).sum() - 1
    assert all(torch.equal(ours[key], value) for key, value in expected.items())
    assert showers.trace[0].notnull().all()


def test_each_epoch_visits_every_event_once_and_can_resume(showers, monkeypatch):
    monkeypatch.setattr(feeding, "_BLOCK", {"event": 32})
    monkeypatch.setattr(feeding, "_BUFFER_BLOCKS", 4)

    class Numbers:
        def examples(self, dataset):
            assert dataset.sizes["event"] <= 4 * 32
            return dataset.event.values

    def take(start, n):
        stream = data.shuffled_picks(Numbers(), showers, 16, 0, start)
        return [held[picks] for held, picks in itertools.islice(stream, n)]

    first, second = np.concatenate(take(0, 76)).reshape(2, 600)
    assert sorted(first) == sorted(second) == list(range(600))
    assert (first != second).any()
    assert np.array_equal(np.concatenate(take(45, 20)), np.concatenate(take(0, 65)[45:]))


@pytest.mark.parametrize("symmetry", [1, 4, 7])
def test_transformed_showers_reconstruct_to_their_new_direction(symmetry):
    from uhecr.models import reconstruct

    moved = data.transform_showers(simulate.showers(50, zenith_range=(30, 60)), symmetry)
    fit = reconstruct(moved)
    assert np.median(abs((fit.azimuth - moved.azimuth + 180) % 360 - 180)) < 1
    assert np.median(np.hypot(fit.core_x - moved.core_x, fit.core_y - moved.core_y)) < 100
