"""
A model from elsewhere
======================

A Transformer from plain torch reads a camera of 7 × 7 pixels, and learns how far a spot of light
lies from the centre.
"""

import torch
from torch import nn

from uhecr import geometry, interpret, plot

camera = geometry.SquareGrid(7)
pixels = torch.tensor(camera.positions, dtype=torch.float32)


class Camera(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.position = nn.Parameter(0.01 * torch.randn(len(pixels), 16))
        self.embed, self.head = nn.Linear(1, 16), nn.Linear(16, 1)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

    def forward(self, light: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(self.embed(light) + self.position).mean(dim=1))[:, 0]


def draw(n: int) -> tuple[torch.Tensor, torch.Tensor]:
    spot = 6 * torch.rand(n, 2) - 3
    return 3 * (-torch.cdist(spot, pixels).square()).exp()[..., None], spot.norm(dim=1)


torch.manual_seed(0)
model = Camera()
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(600):
    light, distance = draw(32)
    optimizer.zero_grad()
    (model(light) - distance).square().mean().backward()
    optimizer.step()

# %%
# The distance does not change when the camera is turned, and the encodings show it.

plot.cosine_panels(interpret.cosine_similarity(model.position, camera), references=[24, 25, 13])
print(f"p = {interpret.orbit_test(model.position, camera).p_value:.4f}")

# %%
# Attention is captured with no change to the model. Do the pixels that it favours matter more than
# random ones?

light, _ = draw(200)
removal = interpret.against_untrained(lambda m: interpret.token_removal(m, light, fill=0), model)
plot.intervals(removal, "excess", by="weights")
