import numpy as np
import pytest
import torch
from scipy import stats

from uhecr import nn
from uhecr.nn.tails import Tails


@pytest.mark.parametrize("tails", [(0, 0), (-0.5, 0.1)])
def test_flow_is_a_normalised_density_that_follows_its_context(tails):
    flow, context = nn.PosteriorFlow(2, 3).double(), torch.randn(2, 3).double()
    flow.tails.state[:] = torch.tensor(tails)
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


@pytest.mark.parametrize("size", [1, 2, 8])
def test_tails_invert_and_have_the_determinant_of_their_jacobian(size):
    tails, z = Tails().double(), torch.randn(5, size).double() * torch.arange(5)[:, None] / 2
    tails.state[:] = torch.tensor([-0.3, 0.05])
    (x, forward), (back, backward) = tails(z), tails.inverse(tails(z)[0])
    jacobian = torch.autograd.functional.jacobian(lambda z: tails(z)[0].sum(dim=0), z)
    assert torch.allclose(forward, jacobian.transpose(0, 1).logdet())
    assert torch.allclose(back, z) and torch.allclose(backward, -forward)
    assert not torch.allclose(x, z)


@pytest.mark.parametrize("size", [1, 8, 18])
@pytest.mark.parametrize("freedom", [25, 1e6])
def test_tails_find_the_radii_of_a_students_t(size, freedom, rng):
    errors = stats.multivariate_t(shape=0.8 * np.eye(size), df=freedom).rvs(80_000, rng)
    tails = Tails()
    for batch in torch.tensor(errors).float().view(-1, 400, size):
        tails.adapt(batch)
    levels = np.array([0.1, 0.68, 0.95, 0.999])
    radii = torch.tensor(stats.chi2.ppf(levels, size)).float().sqrt()
    found = tails(radii[:, None] * torch.eye(size)[0])[0].square().sum(dim=1)
    assert np.allclose(found, 0.8 * size * stats.f.ppf(levels, size, freedom), rtol=0.06)


def test_wild_errors_do_not_upset_the_tails():
    tails = Tails()
    tails.adapt(torch.full((1, 8), torch.nan))
    tails.adapt(torch.full((1, 8), 1e6))
    assert tails.state.abs().max() < 0.01


def test_the_training_loss_adapts_the_tails_and_does_not_depend_on_them():
    flow, context, truth = nn.PosteriorFlow(4, 3), torch.randn(8192, 3), 0.5 * torch.randn(8192, 4)
    first, second = (flow.loss(truth, [context]) for _ in range(2))
    assert torch.equal(first, second)
    state, tested = flow.tails.state.clone(), flow.eval().loss(truth, [context])
    assert tested.mean() < first.mean() - 0.5 and torch.equal(flow.tails.state, state)
    assert torch.equal(tested, -flow.log_prob(truth[:, None], context)[:, 0])
