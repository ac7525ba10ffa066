"""
Your own array
==============

Arrays from another simulation, here :download:`a toy square array </examples/square_array.py>`,
become showers in one call. The lattice and its symmetries are found from the positions.
"""

import numpy as np
import torch
from square_array import simulate

from uhecr import data, interpret, models, plot, training

arrays = simulate(30_000)
showers = data.make_showers(
    arrays["signal"],
    arrays["time"],
    positions=np.stack([arrays["x"], arrays["y"]], axis=-1),
    targets={"energy": arrays["energy"], "xmax": arrays["xmax"]},
    units={"position": "km", "time": "us"},
)
print(data.describe(showers))

# %%
# A short training shows the four-fold pattern.

torch.manual_seed(0)
model = models.ShowerTransformer(showers, width=40)
training.fit(model, showers, epochs=2)
plot.cosine_panels(interpret.cosine_similarity(model.positional_encoding, showers))
interpret.orbit_test(model.positional_encoding, showers)[
    ["score", "score_low", "score_high", "p_value"]
]
