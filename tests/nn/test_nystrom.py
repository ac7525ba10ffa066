import nystrom_attention
import pytest
import torch

from uhecr import nn


def sharp(landmarks=4, residual=False):
    layer = nn.NystromAttention(12, 3, 2, landmarks, residual=residual).double()
    layer.to_qkv.weight.data[:12] *= 3
    return layer


@pytest.mark.parametrize(("landmarks", "residual"), [(4, False), (8, True)])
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


def test_flow_is_a_normalised_density_that_follows_its_context():
    flow, context = nn.PosteriorFlow(2, 3).double(), torch.randn(2, 3).double()
    with torch.no_grad():
        for parameter in flow.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        grid = torch.cartesian_prod(*[torch.linspace(-9, 9, 181).double()] * 2)
        mass = flow.log_prob(grid.expand(2, -1, -1), context).exp() * 0.01
        means = flow.transform(torch.randn(2, 20_000, 2).double(), context).mean(dim=1)
    assert torch.allclose(mass.sum(dim=1), torch.ones(2).double(), atol=0.005)
    assert (
        torch.allclose(mass @ grid, means, atol=0.04) and (means[0] - means[1]).abs().min() > 0.05
    )
