import numpy as np
import pytest
import torch
from torch.nn import functional

from uhecr import geometry, nn


def test_block_equals_torchs_encoder_layer():
    block = nn.TransformerBlock(12, 2, 20).double()
    stock = torch.nn.TransformerEncoderLayer(
        12, 2, 20, 0.0, functional.silu, norm_first=True
    ).double()
    stock.self_attn.in_proj_weight, stock.self_attn.in_proj_bias = block.to_qkv[1].parameters()
    stock.self_attn.out_proj, stock.linear1, stock.linear2 = block.to_out, *block.perceptron[1::2]
    tokens = torch.randn(9, 12).double()
    ours = block(tokens, nn.Packing.of(torch.tensor([0] * 2 + [2] * 7), 4))
    assert torch.allclose(ours, torch.cat([stock(tokens[:2]), stock(tokens[2:])]), atol=1e-12)


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match=r"\[1, 2, 5, 10, 13"):
        nn.TransformerBlock(130, 8, 130)


@pytest.mark.parametrize("mirrors", [False, True])
def test_hexconv_is_a_group_convolution(mirrors):
    grid = geometry.HexGrid(2)
    taps = torch.tensor(np.column_stack([np.arange(19), grid.neighbours % 20]))
    layers = [nn.HexConv(2, 3, mirrors, lifting=True).double(), nn.HexConv(3, 2, mirrors).double()]

    def apply(x):
        return layers[1](layers[0](x, taps), taps)

    x = torch.randn(19, 1, 2).double()
    output, group = apply(x), grid.matrices[: layers[0].group]
    assert output.std(dim=1).min() > 1e-3  # the orientations differ
    for matrix, permutation in zip(group, grid.permutations, strict=False):
        product = abs((matrix @ group)[:, None] - group).sum(axis=(2, 3)).argmin(axis=1)
        moved = apply(x[np.argsort(permutation)])
        assert torch.allclose(moved[permutation][:, product], output, atol=1e-13)
