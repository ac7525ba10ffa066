"""The trained networks that come with the package."""

from pathlib import Path
from typing import Any

from uhecr.models.storage import load

PRETRAINED = (
    "shower-transformer",
    "shower-hexconv",
    "shower-equivariant",
    "shower-shuffled-labels",
    "shower-direction",
    "sky",
    "sky-auger",
)
"""The names that :func:`pretrained` takes. Two are the symmetry study's controls."""


def pretrained(name: str) -> Any:
    """Load a network that was trained on this package's parametric simulations.

    Its attribute ``notes`` is its card: the command, the training range, scores and limits.

    Examples
    --------
    >>> model = pretrained("shower-transformer")
    >>> model.targets
    ('xmax', 'muon_number', 'energy')
    """
    if name not in PRETRAINED:
        raise ValueError(f"name must be one of {', '.join(PRETRAINED)}; got {name!r}")
    return load(Path(__file__).with_name("weights") / name)
