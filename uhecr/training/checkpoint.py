"""The state of a training run in one safetensors file, so that resuming runs no code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from uhecr._files import require_format, staged_file, to_json

FORMAT = 1


@dataclass
class RunState:
    """How far a run has come, and what it has recorded."""

    settings: dict[str, Any]
    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)
    """Of the steps since the last record."""
    records: list[dict[str, float]] = field(default_factory=list)
    snapshots: dict[str, Tensor] = field(default_factory=dict)
    """Watched parameters, stacked over the records."""


def _split(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return ``value`` as JSON, in which each tensor is replaced by its key in ``tensors``."""
    if isinstance(value, Tensor):
        tensors[key := str(len(tensors))] = value.detach().cpu().contiguous().clone()
        return {"tensor": key}
    if isinstance(value, dict):  # as pairs, since JSON would turn integer keys into text
        return {"items": [[key, _split(item, tensors)] for key, item in value.items()]}
    return [_split(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _join(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict) and "tensor" in value:
        return tensors[value["tensor"]].clone()
    if isinstance(value, dict):
        return {key: _join(item, tensors) for key, item in value["items"]}
    return [_join(item, tensors) for item in value] if isinstance(value, list) else value


def save_run(path: Path, run: RunState, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Replace the checkpoint at ``path`` in one step."""
    state = {
        "run": vars(run),
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "random": torch.get_rng_state(),
    }
    tensors: dict[str, Tensor] = {}
    header = to_json({"format": FORMAT, "state": _split(state, tensors)})
    with staged_file(path) as stage:
        stage.write_bytes(safetensors.torch.save(tensors, {"uhecr_checkpoint": header}))


def load_run(
    path: Path, settings: dict[str, Any], model: nn.Module, optimizer: torch.optim.Optimizer
) -> RunState:
    """Restore model, optimizer and random state, if the checkpoint has these ``settings``."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["uhecr_checkpoint"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} exists and is not a uhecr checkpoint") from error
    require_format(path, header["format"], FORMAT)
    state = _join(header["state"], safetensors.torch.load(path.read_bytes()))
    stored, wanted = state["run"]["settings"], json.loads(to_json(settings))
    if changed := [key for key in stored | wanted if stored.get(key) != wanted.get(key)]:
        raise ValueError(f"{path} belongs to a run with another {', '.join(changed)}")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    return RunState(**state["run"])
