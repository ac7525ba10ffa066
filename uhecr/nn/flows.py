"""A conditional normalizing flow, on normflows."""

from collections.abc import Sequence

import normflows
import torch
from torch import Tensor, nn

from uhecr.nn.tails import Tails


class _ConditionalGaussian(normflows.flows.Flow):
    """An affine map whose shift and triangular matrix depend on the context."""

    def __init__(self, size: int, context: int) -> None:
        super().__init__()
        self.size, self.output = size, nn.Linear(context, size * (size + 1))
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.zero_()

    def terms(self, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        terms = self.output(context).unflatten(-1, (self.size + 1, self.size))
        mean, raw = terms[:, 0], terms[:, 1:]
        log_precision = 6 * torch.tanh(raw.diagonal(dim1=1, dim2=2) / 6)
        unit = raw.tril(-1) + torch.eye(self.size, dtype=raw.dtype, device=raw.device)
        return mean, log_precision.exp()[..., None] * unit, log_precision.sum(dim=-1)

    def forward(self, z: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        mean, whitening, log_determinant = self.terms(context)
        step = torch.linalg.solve_triangular(whitening, z[..., None], upper=False)
        return mean + step[..., 0], -log_determinant

    def inverse(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        mean, whitening, log_determinant = self.terms(context)
        return (whitening @ (x - mean)[..., None])[..., 0], log_determinant


class PosteriorFlow(nn.Module):
    """The density of ``size`` standardised parameters, given a ``context`` vector.

    A unit Gaussian passes through rational-quadratic spline couplings, which shape it, and then
    through an affine map, which places it and sets its covariance. A single parameter has
    nothing to couple to. Training with :meth:`loss` also gives that Gaussian heavier tails, if a
    few truths lie further out than the flow allows.

    Examples
    --------
    >>> PosteriorFlow(size=2, context=5).log_prob(torch.zeros(3, 7, 2), torch.ones(3, 5)).shape
    torch.Size([3, 7])
    """

    def __init__(self, size: int, context: int, couplings: int = 2) -> None:
        super().__init__()
        self.size = size
        splines = [
            normflows.flows.CoupledRationalQuadraticSpline(
                size, 1, 32, context, num_bins=6, tail_bound=5.0, reverse_mask=bool(k % 2)
            )
            for k in range(couplings if size > 1 else 0)
        ]
        for spline in splines:  # start as the identity
            nn.init.zeros_(spline.prqct.transform_net.final_layer.weight)
            nn.init.constant_(spline.prqct.transform_net.final_layer.bias, 0.54)
        base = normflows.distributions.DiagGaussian(size, trainable=False)
        self.flow = normflows.ConditionalNormalizingFlow(
            base, [*splines, _ConditionalGaussian(size, context)]
        )
        self.tails = Tails()

    def loss(self, parameters: Tensor, contexts: Sequence[Tensor]) -> Tensor:
        """Return minus the log density (sample,) of ``parameters``, summed over some contexts.

        In training the density is that without the tails, which adapt to the first context.
        """
        truth, rows = parameters.repeat(len(contexts), 1), torch.cat([*contexts])
        if self.training:
            base, log_determinant = self.flow.inverse_and_log_det(truth, rows)
            self.tails.adapt(base[: len(parameters)])
            log_density = log_determinant + self.flow.q0.log_prob(base)
        else:
            log_density = self.log_prob(truth[:, None], rows)
        return -log_density.view(len(contexts), -1).sum(dim=0)

    def displacement(self, context: Tensor, other: Tensor) -> Tensor:
        """Return the squared distance between two contexts' centres, in the first one's widths.

        The widths get no gradient, so a penalty on this distance does not inflate them.
        """
        affine = self.flow.flows[-1]
        (centre, whitening, _), moved = affine.terms(context), affine.terms(other)[0]
        return (whitening.detach() @ (moved - centre)[..., None]).square().sum(dim=(1, 2))

    def log_prob(self, parameters: Tensor, context: Tensor) -> Tensor:
        """Return the log density (sample, draw) of ``parameters`` (sample, draw, size)."""
        rows = context.repeat_interleave(parameters.shape[1], dim=0)
        base, shaping = self.flow.inverse_and_log_det(parameters.flatten(0, 1), rows)
        normal, tails = self.tails.inverse(base)
        return (shaping + tails + self.flow.q0.log_prob(normal)).view(parameters.shape[:2])

    def transform(self, noise: Tensor, context: Tensor) -> Tensor:
        """Turn unit Gaussian ``noise`` (sample, draw, size) into draws from the density."""
        rows = context.repeat_interleave(noise.shape[1], dim=0)
        return self.flow(self.tails(noise.flatten(0, 1))[0], rows).view(noise.shape)
