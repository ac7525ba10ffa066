import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uhecr import _tiles, nn
from uhecr.nn.waves import ImplicitTokens


@given(st.integers(1, 11), st.integers(1, 9), st.sampled_from([8, 64, 88, 192]), st.booleans())
def test_tiled_products_equal_numpys_and_stay_in_bounds(rows, depth, columns, add):
    rng = np.random.default_rng(rows)
    left, right = rng.random((depth, rows), "f4").T, rng.random((depth, columns), "f4")
    result = np.ones((rows + 1, columns + 1), "f4")
    _tiles.multiply(left, right, result[:rows, :columns], add)
    assert np.allclose(result[:-1, :-1], left @ right + add, rtol=1e-5)
    assert (result[-1] == 1).all() and (result[:, -1] == 1).all()


@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize(
    ("particles", "landmarks", "threads"), [(64, 1, 1), (203, 3, 2), (150, 40, 4)]
)
def test_implicit_tokens_pool_and_differentiate_like_stored_ones(
    particles, landmarks, threads, steered, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    embedding = nn.ParticleEmbedding(1, 2, 72)
    layer = nn.NystromAttention(72, 4, 2, landmarks, residual=False)
    x, mask = torch.randn(3, particles, 5), torch.rand(3, particles) < 0.8
    reference, shift, change = torch.randn(1, 90, 5), torch.randn(3, 2, 4), torch.randn(3, 6, 72)
    assert isinstance(embedding.implicit(x), ImplicitTokens)
    weights, results = [*embedding.parameters(), *layer.parameters()], []
    weights += [shift.requires_grad_(), change.requires_grad_()] * steered
    for embed in (embedding, embedding.implicit):
        if steered:
            others = {"query_shift": shift, "reference": embed(reference, 0.1 * change)}
            pooled = layer(embed(x, 0.1 * change), mask, pooled=True, **others)
        else:
            pooled = layer.pool(embed(x), mask)
        results.append([pooled, *torch.autograd.grad(pooled.square().sum(), weights)])
    for stored, implicit in zip(*results, strict=True):
        assert (stored - implicit).norm() < 1e-3 * stored.norm()


@given(st.integers(64, 200), st.sampled_from([0.1, 3, 100]), st.integers(0, 63))
def test_one_pass_equals_a_softmax_however_sharp_or_padded(particles, sharpness, padding):
    torch.manual_seed(particles)
    embedding, x = nn.ParticleEmbedding(1, 0, 16), torch.randn(2, particles, 3)
    probes, mask = (
        sharpness * torch.randn(2, 5, 16),
        torch.arange(particles).expand(2, -1) >= padding,
    )
    tokens = embedding(x)
    expected = torch.nn.functional.scaled_dot_product_attention(
        probes, tokens, tokens, mask[:, None], scale=1
    )
    assert torch.allclose(embedding.implicit(x).attend(probes, mask), expected, atol=5e-3)
