"""Group convolutions on the hexagonal lattice (Hoogeboom et al., arXiv:1803.02108)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uhecr.geometry.lattices import HexGrid


class HexConv(nn.Module):
    r"""A seven-tap convolution that commutes with the lattice's rotations, and mirrors if asked.

    Features have shape (node, group, channel), with one slice for each orientation of the filter:

    .. math:: f'(x, g) = b + \sum_{t}\sum_{h} \psi(g^{-1}t,\; g^{-1}h)\, f(x + t,\; h),

    where t runs over a site and its six neighbours. Only occupied sites are computed, and the
    others count as zero.

    Parameters
    ----------
    channels_in, channels_out : int
    mirrors : bool
        Use all 12 symmetries in place of the 6 rotations.
    lifting : bool
        The input has no orientation, and shape (node, 1, channel).

    Examples
    --------
    >>> alone = torch.tensor([[0, 1, 1, 1, 1, 1, 1]])
    >>> HexConv(3, 4, lifting=True)(torch.ones(1, 1, 3), alone).shape
    torch.Size([1, 6, 4])
    """

    filter_index: Tensor

    def __init__(
        self, channels_in: int, channels_out: int, mirrors: bool = False, lifting: bool = False
    ) -> None:
        super().__init__()
        self.group = 12 if mirrors else 6
        # On one ring, sensor 0 is the centre and sensors 1 to 6 are the taps.
        action = HexGrid(rings=1).permutations[: self.group]
        inverse = np.argsort(action, axis=1)
        quotient = (inverse[:, action][:, :, None] == action).all(axis=-1).argmax(axis=-1)
        slices = 1 if lifting else self.group
        index = inverse[:, :, None] * slices + (0 if lifting else quotient[:, None, :])
        self.register_buffer("filter_index", torch.as_tensor(index).flatten(), persistent=False)
        bound = (7 * slices * channels_in) ** -0.5
        shape = (7 * slices, channels_out, channels_in)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels_out).uniform_(-bound, bound))

    def forward(self, features: Tensor, taps: Tensor) -> Tensor:
        """Convolve ``features``.

        ``taps`` (node, 7) lists each node and its neighbours anticlockwise from east, with the
        number of nodes standing for an empty site.
        """
        filters = self.weight.index_select(0, self.filter_index).unflatten(0, (self.group, -1))
        matrix = filters.transpose(1, 2).flatten(0, 1).flatten(1)
        if torch.is_autocast_enabled(device := features.device.type):  # before it grows sevenfold
            features = features.to(torch.get_autocast_dtype(device))
        rows = functional.pad(features.flatten(1), (0, 0, 0, 1)).index_select(0, taps.flatten())
        mixed = functional.linear(rows.view(len(taps), matrix.shape[1]), matrix)
        return mixed.unflatten(1, (self.group, -1)) + self.bias
