"""A radial flow that makes a Gaussian's tails as heavy as a network's errors are."""

import normflows
import torch
from torch import Tensor

from uhecr.nn.summaries import over_processes

_MEMORY = 8192  # examples
_HEAVIEST = 0.1


class Tails(normflows.flows.Flow):
    r"""The map of squared radii :math:`q \to s\,(e^{kq} - 1) / k`, at first the identity.

    It turns a unit Gaussian into nearly a Student's t with about 1 / k degrees of freedom. The
    buffer ``state`` holds ln s and k, which are running estimates and get no gradient.
    """

    state: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(2))
        self.register_load_state_dict_pre_hook(_identity_for_format_1)

    def _growth(self, exponent: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Return the factor on the radius and the log determinant, where k q is ``exponent``."""
        exponent = exponent.clamp(min=1e-12)
        log_factor = (self.state[0] + (exponent.expm1() / exponent).log()) / 2
        return log_factor.exp()[:, None], (size - 2) * log_factor + self.state[0] + exponent

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points (point, size) with tails, and the log determinant."""
        factor, log_determinant = self._growth(self.state[1] * z.square().sum(dim=1), z.shape[1])
        return z * factor, log_determinant

    def inverse(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Gaussian points, and the log determinant."""
        exponent = (self.state[1] * x.square().sum(dim=1) / self.state[0].exp()).log1p()
        factor, log_determinant = self._growth(exponent, x.shape[1])
        return x / factor, -log_determinant

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Take a step towards the state at which the inverse of ``x`` has the radii of χ²."""
        d = x.shape[1]
        q = self.inverse(x)[0].square().sum(dim=1).clamp(max=d + 10 * (2 * d) ** 0.5)
        # The first two Laguerre polynomials: both average to zero over χ², and the second, to
        # first order, to the error of k whatever that of s.
        second = (q**2 - 2 * (d + 2) * q) / (2 * d * (d + 2)) + 0.5
        sums = over_processes(torch.stack([q / d - 1, second, torch.ones_like(q)]).sum(dim=1))
        if (steps := sums[:2] / sums[2].clamp(min=_MEMORY)).isfinite().all():
            rise = (self.state[1] + steps[1]).clamp(0, _HEAVIEST) - self.state[1]
            self.state += torch.stack([steps[0] - rise * (d + 2) / 2, rise])


def _identity_for_format_1(_: Tails, stored: dict[str, Tensor], prefix: str, *__: object) -> None:
    stored.setdefault(f"{prefix}state", torch.zeros(2))
