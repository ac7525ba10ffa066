"""Models on disk: weights as safetensors and configuration as JSON, so loading runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import uhecr
from uhecr._files import PathLike, digest, is_occupied, require_format, staged_folder, to_json
from uhecr.models.registry import ARCHITECTURES, weight_bytes

FORMAT = 2
_ARCHITECTURES = tuple(ARCHITECTURES.values())
_CARD, _WEIGHTS = "model.json", "weights.safetensors"


def _holds_only_a_model(path: Path) -> bool:
    names = {entry.name for entry in path.iterdir()}
    return names == {_CARD, _WEIGHTS} and b'"uhecr_model"' in (path / _CARD).read_bytes()


def require_writable(path: Path, overwrite: bool) -> None:
    """Raise the error that :func:`save` would raise about this path."""
    is_occupied(path, overwrite, "model", _holds_only_a_model)


def save(
    model: Any, path: PathLike, overwrite: bool = False, notes: Mapping[str, Any] | None = None
) -> None:
    """Write one of this package's networks to a folder, which appears complete or not at all.

    ``overwrite=True`` replaces a saved model, and never any other folder. ``notes`` are
    plain values that return as the loaded model's attribute ``notes``, by default its present ones.
    """
    name = type(model).__name__
    if name not in _ARCHITECTURES or type(model) is not getattr(uhecr.models, name):
        raise TypeError(
            f"only {', '.join(_ARCHITECTURES)} can be rebuilt without running code, got {name}; "
            "save its state_dict with safetensors"
        )
    if str(model.configuration().get("scenario", {}).get("field")).startswith("user:"):
        raise TypeError(
            "a scenario with a field of your own cannot be rebuilt without running code; save the "
            "state_dict with safetensors"
        )
    weights = weight_bytes(model)
    card = {
        "uhecr_model": FORMAT,
        "uhecr_version": uhecr.__version__,
        "architecture": name,
        "configuration": model.configuration(),
        "notes": getattr(model, "notes", {}) if notes is None else notes,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    with staged_folder(path, overwrite, "model", _holds_only_a_model) as stage:
        (stage / _WEIGHTS).write_bytes(weights)
        (stage / _CARD).write_text(to_json(card | {"checksum": digest(card)}, indent=2))


def load(path: PathLike) -> Any:
    """Rebuild a network that :func:`save` wrote, on the CPU and in evaluation mode."""
    folder = Path(path).expanduser()
    if not (folder / _CARD).is_file():
        raise FileNotFoundError(f"no saved model at {path}: it has no {_CARD}")
    try:
        card = json.loads((folder / _CARD).read_bytes())
        version, checksum = card["uhecr_model"], card.pop("checksum")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / _CARD} is damaged, or was not written by uhecr") from error
    require_format(path, version, FORMAT)
    weights = (folder / _WEIGHTS).read_bytes()
    if checksum != digest(card) or hashlib.sha256(weights).hexdigest() != card["weights_sha256"]:
        raise ValueError(f"the model at {path} is damaged: it fails its checksum")
    if card["architecture"] not in _ARCHITECTURES:
        raise ValueError(f"{path} holds the unknown architecture {card['architecture']!r}")
    with torch.random.fork_rng(devices=[]):
        model = getattr(uhecr.models, card["architecture"])(**card["configuration"])
    model.load_state_dict(safetensors.torch.load(weights), assign=True)
    model.notes = card["notes"]
    return model.eval()
