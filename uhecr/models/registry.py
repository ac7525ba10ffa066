"""The networks by their short names, and in a few lines of text."""

import hashlib
from typing import Any

import safetensors.torch

import uhecr
from uhecr._files import to_json

ARCHITECTURES = {
    "transformer": "ShowerTransformer",
    "hexconv": "HexConvNet",
    "equivariant": "EquivariantNet",
    "sky": "SkyNetwork",
}
"""The class behind each short name."""


def build(name: str, source: Any, **settings: Any) -> Any:
    """Return a new network, by its short name, for a grid, a scenario or a dataset."""
    if name not in ARCHITECTURES:
        raise ValueError(f"name must be one of {', '.join(ARCHITECTURES)}; got {name!r}")
    return getattr(uhecr.models, ARCHITECTURES[name])(source, **settings)


def weight_bytes(model: Any) -> bytes:
    """Return a module's state as a safetensors file."""
    state = {key: value.detach().cpu().contiguous() for key, value in model.state_dict().items()}
    return safetensors.torch.save(state)


def fingerprint(model: Any) -> str:
    """Return the SHA-256 of a module's weights."""
    return hashlib.sha256(weight_bytes(model)).hexdigest()


def describe(model: Any) -> str:
    """Return a network's class, size, configuration and notes."""
    lines = {"weights": f"{sum(parameter.numel() for parameter in model.parameters()):,}"}
    lines |= model.configuration() | getattr(model, "notes", {})
    lines.pop("history", None)
    texts = {
        k: v if isinstance(v, str) else to_json(v, ensure_ascii=False) for k, v in lines.items()
    }
    return "\n".join([type(model).__name__, *(f"{name}: {text}" for name, text in texts.items())])
