"""A toy simulation of a square array of Telescope Array's kind, in NumPy alone.

``python square_array.py`` writes 60,000 showers to ``square.npz``.
"""

import numpy as np

SPACING = 1.2  # km
SIDE = 9


def simulate(n: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Return cut-outs (event, row, column) around the counter nearest to the core."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(*[SPACING * (np.arange(SIDE) - SIDE // 2)] * 2)
    energy, xmax = 10 ** rng.uniform(1.3, 2.2, (n, 1, 1)), rng.normal(760, 50, (n, 1, 1))
    sin_zenith, azimuth = (
        np.sqrt(rng.uniform(0, 0.5, (n, 1, 1))),
        rng.uniform(0, 2 * np.pi, (n, 1, 1)),
    )
    dx, dy = (axis - SPACING * rng.uniform(-0.5, 0.5, (n, 1, 1)) for axis in (x, y))
    along = sin_zenith * (dx * np.cos(azimuth) + dy * np.sin(azimuth))
    distance = np.sqrt(np.maximum(dx**2 + dy**2 - along**2, 0.01))
    # A deeper shower falls off more steeply, and has a more curved front.
    signal = rng.poisson(3 * energy * (0.2 + distance) ** -(3.6 + (xmax - 760) / 200))
    delay = distance**2 / (2 * (9 - (xmax - 760) / 50))
    time = (delay - along) / 0.2998 + rng.normal(0, 0.02, signal.shape)  # µs
    return {
        "x": x,
        "y": y,
        "signal": np.where(signal >= 3, signal, 0).astype(np.float32),
        "time": time.astype(np.float32),
        "energy": energy.ravel(),
        "xmax": xmax.ravel(),
        "zenith": np.degrees(np.arcsin(sin_zenith)).ravel(),
        "azimuth": np.degrees(azimuth).ravel(),
    }


if __name__ == "__main__":
    np.savez_compressed("square.npz", **simulate(60_000))
