"""The state of a training run in one safetensors file, so that resuming runs no code."""

import json
from dataclasses import asdict, dataclass, field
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


def save_run(path: Path, run: RunState, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Replace the checkpoint at ``path`` in one step."""
    tensors = {f"model/{key}": value for key, value in model.state_dict().items()}
    tensors |= {f"snapshot/{key}": value for key, value in run.snapshots.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in moments.items()}
    tensors["random/cpu"] = torch.get_rng_state()
    plain = {key: value for key, value in asdict(run).items() if key != "snapshots"}
    metadata = {"uhecr_checkpoint": to_json({"format": FORMAT, "run": plain})}
    copies = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with staged_file(path) as stage:
        safetensors.torch.save_file(copies, stage, metadata)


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
    stored, wanted = header["run"]["settings"], json.loads(to_json(settings))
    if changed := [key for key in stored | wanted if stored.get(key) != wanted.get(key)]:
        raise ValueError(f"{path} belongs to a run with another {', '.join(changed)}")

    parts: dict[str, dict[str, Tensor]] = {"model": {}, "snapshot": {}, "optimizer": {}, "random": {}}
    for name, tensor in safetensors.torch.load(path.read_bytes()).items():
        part, key = name.split("/", 1)
        parts[part][key] = tensor.clone()
    moments: dict[int, dict[str, Tensor]] = {}
    for name, tensor in parts["optimizer"].items():
        index, key = name.split("/")
        moments.setdefault(int(index), {})[key] = tensor
    model.load_state_dict(parts["model"])
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    torch.set_rng_state(parts["random"]["cpu"])
    return RunState(**header["run"], snapshots=parts["snapshot"])
