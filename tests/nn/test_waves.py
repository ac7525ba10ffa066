import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uhecr import _tiles, nn
from uhecr.nn.waves import ImplicitTokens


@given(st.integers(1, 11), st.integers(1, 9), st.sampled_from([64, 192]), st.booleans())
def test_tiled_products_equal_numpys_and_stay_in_bounds(rows, depth, columns, add):
    rng = np.random.default_rng(rows)
    left, right = rng.random((depth, rows), "f4").T, rng.random((depth, columns), "f4")
    result = np.ones((rows + 1, columns + 1), "f4")
    _tiles.multiply(left, right, result[:rows, :columns], add)
    assert np.allclose(result[:-1, :-1], left @ right + add, rtol=1e-5)
    assert (result[-1] == 1).all() and (result[:, -1] == 1).all()


@pytest.mark.parametrize(
    ("particles", "landmarks", "threads"), [(64, 2, 1), (203, 3, 2), (150, 40, 4)]
)
def test_implicit_tokens_pool_and_differentiate_like_stored_ones(
    particles, landmarks, threads, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    embedding, layer = (
        nn.ParticleEmbedding(1, 2, 128),
        nn.NystromAttention(128, 4, 2, landmarks, residual=False),
    )
    x, mask = torch.randn(3, particles, 5), torch.rand(3, particles) < 0.8
    assert isinstance(embedding.implicit(x), ImplicitTokens)
    weights, results = [*embedding.parameters(), *layer.parameters()], []
    for tokens in (embedding(x), embedding.implicit(x)):
        pooled = layer.pool(tokens, mask)
        results.append([pooled, *torch.autograd.grad(pooled.square().sum(), weights)])
    for stored, implicit in zip(*results, strict=True):
        assert (stored - implicit).norm() < 1e-3 * stored.norm()
