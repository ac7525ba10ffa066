"""The state of a training run in one safetensors file, so that resuming runs no code."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from uhecr._files import require_format, require_same, staged_file, to_json

FORMAT = 2


@dataclass
class RunState:
    """How far a run has come, and what it has recorded."""

    settings: dict[str, Any]
    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    waiting: float = 0.0
    losses: list[float] = field(default_factory=list)
    """Of the steps since the last record."""
    records: list[dict[str, float]] = field(default_factory=list)
    snapshots: dict[str, Tensor] = field(default_factory=dict)
    """Watched parameters, stacked over the records."""


def _split(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return ``value`` as JSON, in which each tensor is replaced by its key in ``tensors``."""
    if isinstance(value, Tensor):
        tensors[key := str(len(tensors))] = value.detach().cpu().contiguous().clone()
        return {"tensor": key, "strides": value.stride()}  # the layout decides how sums round
    if isinstance(value, dict):  # as pairs, since JSON would turn integer keys into text
        return {"items": [[key, _split(item, tensors)] for key, item in value.items()]}
    return [_split(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _join(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict) and "tensor" in value:
        stored = tensors[value["tensor"]]
        return stored.new_empty_strided(stored.shape, value["strides"]).copy_(stored)
    if isinstance(value, dict):
        return {key: _join(item, tensors) for key, item in value["items"]}
    return [_join(item, tensors) for item in value] if isinstance(value, list) else value


def _checksum(plain: Any, tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(to_json(plain).encode() + safetensors.torch.save(tensors)).hexdigest()


def save_run(path: Path, run: RunState, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Replace the checkpoint at ``path`` in one step."""
    state = {
        "run": vars(run),
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    tensors: dict[str, Tensor] = {}
    plain = _split(state, tensors)
    header = to_json({"format": FORMAT, "state": plain, "checksum": _checksum(plain, tensors)})
    with staged_file(path) as stage:
        stage.write_bytes(safetensors.torch.save(tensors, {"uhecr_checkpoint": header}))


def load_run(
    path: Path, settings: dict[str, Any], model: nn.Module, optimizer: torch.optim.Optimizer
) -> RunState:
    """Restore model and optimizer, if the checkpoint has these ``settings``."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["uhecr_checkpoint"])
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        version, plain, checksum = (header[key] for key in ("format", "state", "checksum"))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a uhecr checkpoint") from error
    require_format(path, version, FORMAT)
    if checksum != _checksum(plain, tensors):
        raise ValueError(f"the checkpoint {path} is damaged: it fails its checksum")
    state = _join(plain, tensors)
    require_same(path, "run", state["run"]["settings"], settings)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return RunState(**state["run"])
