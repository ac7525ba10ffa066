import nystrom_attention
import pytest
import torch

from uhecr import interpret, nn
from uhecr.nn.steering import representatives


def sharp(landmarks=4, residual=False):
    layer = nn.NystromAttention(12, 3, 2, landmarks, residual=residual).double()
    layer.to_qkv.weight.data[:12] *= 3
    return layer


@pytest.mark.parametrize(("landmarks", "residual"), [(1, False), (4, False), (8, True)])
def test_equals_the_library_with_gradients(landmarks, residual):
    ours = sharp(landmarks, residual)
    stock = nystrom_attention.NystromAttention(12, 3, 2, landmarks, residual=residual).double()
    stock.load_state_dict(ours.state_dict())
    x = torch.randn(1, 32, 12, dtype=torch.float64, requires_grad=True)
    for a, b in zip(ours(x, return_attn=True), stock(x, return_attn=True), strict=True):
        assert torch.allclose(a, b, atol=1e-12)
    gradients = [
        torch.autograd.grad(y.square().sum(), x)[0] for y in (ours.pool(x), stock(x).mean(dim=1))
    ]
    assert torch.allclose(*gradients, atol=1e-12)


def test_a_sample_depends_on_neither_batch_nor_padding():
    layer, x = sharp(), torch.randn(5, 21, 12).double()
    x[1] *= 20
    mask = torch.rand(5, 21) < 0.7
    mask[2, 2:] = mask[3] = False
    mask[2, :2] = True
    x[~mask] = torch.nan
    x[4, mask[4].nonzero()[0]] = torch.nan
    output, pooled = layer(x, mask), layer.pool(x, mask)
    for k in range(3):
        alone = layer(x[k, mask[k]][None])[0]
        assert torch.allclose(output[k, mask[k]], alone, atol=1e-9)
        assert torch.allclose(pooled[k], alone.mean(dim=0), atol=1e-9)
    assert pooled[3].isfinite().all()


@pytest.mark.parametrize("landmarks", [1, 4])
def test_a_query_shift_is_a_bias_of_the_librarys_queries(landmarks):
    ours, x, shift = (
        sharp(landmarks),
        torch.randn(1, 32, 12).double(),
        torch.randn(1, 2, 3).double(),
    )
    stock = nystrom_attention.NystromAttention(12, 3, 2, landmarks, residual=False).double()
    stock.load_state_dict(ours.state_dict())
    stock.to_qkv.bias = torch.nn.Parameter(torch.nn.functional.pad(shift.flatten(), (0, 12)))
    assert torch.allclose(ours(x, query_shift=shift), stock(x), atol=1e-12)
    query, key, _ = stock.to_qkv(x)[0].view(32, 3, 2, 3).permute(1, 2, 0, 3)
    exact = (query @ key.mT / 3**0.5).softmax(dim=-1).mean(dim=1).detach()
    distance = abs(interpret.attention(stock, x)[0, 0] - exact.numpy()).sum("token") / 2
    found = interpret.approximation_error(ours, x, query_shift=shift).distance[0]
    assert found.values == pytest.approx(distance.values)


def test_a_reference_gives_the_landmarks_and_is_subtracted():
    layer, (x, reference) = sharp(), torch.randn(2, 1, 32, 12).double()
    layer.to_out = torch.nn.Identity()
    excess = layer(x, pooled=True, reference=reference)
    assert excess.abs().min() > 1e-4
    assert torch.allclose(layer(x[:, torch.randperm(32)], pooled=True, reference=reference), excess)
    assert layer(reference, pooled=True, reference=reference).abs().max() < 1e-12
    with pytest.raises(ValueError, match="needs pooled"):
        layer(x, reference=reference)


def test_pooling_in_pieces_is_captured_as_one_layer(monkeypatch):
    monkeypatch.setattr("uhecr.nn.nystrom._IN_CACHE", 1)
    assert interpret.attention(sharp().pool, torch.randn(3, 8, 12).double()).shape == (1, 3, 2, 8)


def test_representatives_give_means_better_than_a_random_sample():
    points, waves = torch.rand(50_000, 3), 3 * torch.randn(3, 40)
    chosen = representatives(points, torch.ones(3))
    truth = (points @ waves).sin()
    error = ((chosen @ waves).sin().mean(dim=0) - truth.mean(dim=0)) / truth.std(dim=0)
    assert error.square().mean().sqrt() < 0.3 / len(chosen) ** 0.5
