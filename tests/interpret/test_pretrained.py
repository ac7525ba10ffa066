"""Unmodified public models, against the attentions of their own eager implementation."""

import numpy as np
import pytest
import torch

from uhecr import geometry, interpret

transformers = pytest.importorskip("transformers")


def load(name, **options):
    try:
        return transformers.AutoModel.from_pretrained(name, **options)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "facebook/dinov2-small", "distilbert/distilgpt2"]
)
def test_attention_of_pretrained_models(name):
    if "gpt" in name:
        real = torch.arange(12) >= torch.tensor([[0], [5]])  # padded on the left
        inputs = {"input_ids": torch.randint(1000, (2, 12)), "attention_mask": real.long()}
    else:
        inputs, real = {"pixel_values": torch.randn(1, 3, 224, 224)}, torch.tensor([[True]])
    eager = load(name, attn_implementation="eager")
    with torch.no_grad():
        matrices = torch.stack(eager(**inputs, output_attentions=True).attentions)
    sums = (matrices * real[:, None, :, None]).sum(dim=3).masked_fill(~real[:, None], torch.nan)
    expected = sums / sums.nansum(dim=-1, keepdim=True)
    for model in (load(name), eager):
        np.testing.assert_allclose(interpret.attention(model, **inputs), expected, atol=2e-5)


def test_vit_patch_encodings_know_their_neighbours():
    patches = load("google/vit-base-patch16-224").embeddings.position_embeddings[0, 1:]
    grid = geometry.SquareGrid(14)
    cosine = interpret.cosine_similarity(patches, grid).values
    assert cosine[tuple(grid.edge_index)].mean() > cosine.mean() + 0.3
