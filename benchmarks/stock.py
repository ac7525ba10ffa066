"""The same networks from the stock libraries, as a competent user would write them.

Each takes its weights from ours, so that the outputs can be compared.
"""

from collections.abc import Iterator

import healpy
import numpy as np
import nystrom_attention
import torch
import xarray as xr
from torch import Tensor, nn
from torch.nn import functional

from uhecr import geometry, models


def sky_features(batch: dict[str, Tensor]) -> Tensor:
    scalars = (batch["energy"] / 26).log() / 0.3 - 1, (batch["xmax"] - 775) / 45
    return torch.cat([batch["direction"], torch.stack(scalars, dim=-1)], dim=-1)


class StockSky(nn.Module):
    """``SkyNetwork`` with the attention layer of the library's ``Nystromformer``.

    That class always adds a residual path and a perceptron, which ours lacks, and which would only
    make this slower.
    """

    def __init__(self, ours: models.SkyNetwork) -> None:
        super().__init__()
        layer, self.ours = ours.summary.layers[-1], ours
        former = nystrom_attention.Nystromformer(
            dim=ours.settings["width"],
            depth=1,
            dim_head=16,
            num_landmarks=layer.num_landmarks,
            attn_values_residual=False,
        )
        self.attention = former.layers[0][0].fn
        self.attention.to_qkv, self.attention.to_out = layer.to_qkv, layer.to_out

    def tokens(self, batch: dict[str, Tensor]) -> Tensor:
        return self.ours.summary.embedding(sky_features(batch))

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        ours, summary = self.ours, self.attention(self.tokens(batch)).mean(dim=1)
        context = ours.head((summary - ours.centre) / (ours.variance + 1e-10).sqrt())
        return -ours.flow.flow.log_prob(batch["y"], context) / batch["y"].shape[1]

    @torch.no_grad()
    def sky_map(self, skies: xr.Dataset, nside: int = 8) -> np.ndarray:
        """The mean relative attention (head, pixel), by ``return_attn`` and healpy."""
        sums, occupied = np.zeros((8, 12 * nside**2)), np.zeros(12 * nside**2)
        for k in range(skies.sizes["sky"]):
            batch = self.ours.examples(sky := skies.isel(sky=[k]))[0]
            columns = self.attention(self.tokens(batch), return_attn=True)[1][0].sum(dim=1)
            relative = (columns / columns.sum(dim=1, keepdim=True)).numpy()
            angles = (sky[name].values[0, batch["index"][0]] for name in "lb")
            pixel = healpy.ang2pix(nside, *(a.astype(float) for a in angles), lonlat=True)
            counts = np.bincount(pixel, minlength=len(occupied))
            sums += [np.bincount(pixel, head, len(counts)) for head in relative] / counts.clip(1)
            occupied += counts > 0
        return np.where(occupied > 0, sums / occupied.clip(1), np.nan)


def stored_tokens(model: models.SkyNetwork) -> models.SkyNetwork:
    """Make a steered network use torch's operations alone. No library has such a layer."""
    for embedding in model.summary.embeddings:
        embedding.implicit = embedding.forward
    return model


def padded_batches(
    showers: xr.Dataset, targets: list[str], size: int = 128
) -> Iterator[list[Tensor]]:
    """A plain loader: blocks of dense arrays from the store, shuffled by torch's DataLoader."""
    for start in range(0, showers.sizes["event"], 2048):
        block = showers.isel(event=slice(start, start + 2048))
        x = np.stack([block.signal, block.time.fillna(0), block.saturated], -1, dtype=np.float32)
        y = np.stack([block[name] for name in targets], -1, dtype=np.float32)
        tensors = map(torch.from_numpy, (x, block.trace.values, block.status.values == 1, y))
        yield from torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), size, True)


class _Padded(nn.Module):
    """Our encoder and head around a ``mix`` of all sensors (event, sensor, feature)."""

    def __init__(self, ours: models.ShowerModel) -> None:
        super().__init__()
        self.ours = ours

    def loss(self, x: Tensor, trace: Tensor, hit: Tensor, y: Tensor) -> Tensor:
        ours = self.ours
        latent = ours.encoder(x.flatten(0, 1), trace.flatten(0, 1)).unflatten(0, hit.shape)
        pooled = (self.mix(latent, hit) * hit[..., None]).sum(dim=1) / 16
        mean, log_width = ours.head(pooled).float().chunk(2, dim=-1)
        log_width = 5 * torch.tanh(log_width / 5)
        truth = (torch.cat([y[:, :1], y[:, 1:].log()], dim=1) - ours.centre) / ours.scale
        return (0.5 * ((truth - mean) / log_width.exp()) ** 2 + log_width).mean(dim=1)


class StockTransformer(_Padded):
    """``ShowerTransformer`` with ``nn.TransformerEncoder`` on the padded grid."""

    def __init__(self, ours: models.ShowerTransformer) -> None:
        super().__init__(ours)
        layer = nn.TransformerEncoderLayer(
            130, 5, 130, 0.0, functional.silu, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, len(ours.blocks), enable_nested_tensor=False)
        for theirs, block in zip(self.encoder.layers, ours.blocks, strict=True):
            theirs.norm1, projection = block.to_qkv
            theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = projection.parameters()
            theirs.self_attn.out_proj = block.to_out
            theirs.norm2, theirs.linear1, _, theirs.linear2 = block.perceptron

    def mix(self, latent: Tensor, hit: Tensor) -> Tensor:
        return self.encoder(latent + self.ours.positional_encoding, src_key_padding_mask=~hit)


class StockHexConv(_Padded):
    """``HexConvNet`` with masked ``conv2d`` on the axial square, and rotated filters."""

    def __init__(self, ours: models.HexConvNet) -> None:
        super().__init__(ours)
        grid, taps = ours.grid, geometry.HexGrid(rings=1)
        self.side = 2 * grid.rings + 1
        self.cell = torch.tensor((grid.r + grid.rings) * self.side + grid.q + grid.rings)
        self.tap = torch.tensor((taps.r + 1) * 3 + taps.q + 1)

    def square(self, values: Tensor) -> Tensor:
        plane = values.new_zeros(len(values), self.side**2, values.shape[-1])
        image = plane.index_copy(1, self.cell, values).unflatten(1, (self.side, self.side))
        return image.permute(0, 3, 1, 2)

    def convolve(self, layer: nn.Module, image: Tensor) -> Tensor:
        rotated = layer.weight[layer.filter_index].unflatten(0, (layer.group, 7, -1))
        rotated = rotated.permute(0, 3, 2, 4, 1).flatten(2, 3).flatten(0, 1)
        filters = rotated.new_zeros(*rotated.shape[:2], 9).index_copy(2, self.tap, rotated)
        bias = layer.bias.repeat(layer.group)
        return functional.conv2d(image, filters.unflatten(2, (3, 3)), bias, padding=1)

    def mix(self, latent: Tensor, hit: Tensor) -> Tensor:
        ours, mask = self.ours, self.square(hit[..., None].to(latent.dtype))
        image = self.convolve(ours.lift, self.square(ours.narrow(latent)) * mask)
        for layer in ours.convolutions:
            image = image + self.convolve(layer, functional.silu(image) * mask)
        features = image.permute(0, 2, 3, 1).flatten(1, 2)[:, self.cell].unflatten(2, (12, -1))
        pooled = [features.mean(dim=2), features.square().mean(dim=2).log1p()]
        return latent + ours.widen(torch.cat([latent, *pooled], dim=-1))
