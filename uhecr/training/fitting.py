"""Fit a model to data, and apply it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import xarray as xr

from uhecr._arrays import count, positive
from uhecr._files import PathLike
from uhecr.data.feeding import model_outputs
from uhecr.data.schema import example_dimension, fingerprint
from uhecr.training.checkpoint import RunState, load_run
from uhecr.training.regression import Regression
from uhecr.training.streams import Stream

_BATCH_SIZE = {"event": 128, "sky": 64}
_WEIGHT_DECAY = {"event": 0.05, "sky": 0.0}


def fit(
    model: Any,
    source: Any,
    *,
    epochs: float | None = None,
    n_skies: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    targets: Sequence[str] | None = None,
    batch_size: int | None = None,
    learning_rate: float = 3e-3,
    weight_decay: float | None = None,
    watch: Sequence[str] = (),
    checkpoint: PathLike | None = None,
    restart: bool = False,
    precision: str = "auto",
    accelerator: str = "auto",
    devices: int = 1,
    nodes: int = 1,
) -> xr.Dataset:
    """Train a model in place, with one cycle of the learning rate.

    The optimizer is SOAP (Vyas et al., arXiv:2409.11321): AdamW in the eigenbasis of each weight
    matrix's gradients, which here needs about half the examples for the same loss.

    Parameters
    ----------
    model : Module
        With a method ``loss(batch)``, see :class:`uhecr.data.DatasetModel`; or any module, with
        ``targets``.
    source : Dataset or SkyScenario
        A dataset in memory, one opened from a store, which is then streamed, or a scenario from
        which new skies are drawn for each step. Those are never skies that ``sample`` gives.
    epochs, n_skies, seconds
        The length of the run; give one of them. With ``seconds`` the number of steps varies.
        Otherwise the seed and the initial weights fix the result on a given CPU.
    targets : sequence of str, optional
        Variables to which ``model(batch)`` is fitted by least squares, in their own units.
    batch_size : int, optional
        Over all devices; 128 events or 64 skies by default.
    weight_decay : float, optional
        Of matrices; by default 0.05 for showers and none for skies. A model's dict
        ``optimizer_settings`` may give a parameter, by name, its own ``weight_decay``, a ``pace``
        (a factor on the learning rate), and with ``as_matrix=False`` plain AdamW.
    watch : sequence of str
        Tensor attributes of the model to record along the way, such as ``"positional_encoding"``.
    checkpoint : path, optional
        A file that is rewritten at least every 15 s. If it exists, the run continues from it.
    restart : bool
        Start anew if the checkpoint belongs to a run with other settings, which is else refused.
    precision : str
        ``"float32"``, ``"bfloat16"`` for the matrix products, or ``"auto"``: bfloat16 if the
        hardware has it and the model's attribute ``tolerates_bfloat16`` is true.
    accelerator, devices, nodes
        As in Lightning, which runs the script once for each device on each node. The model
        returns to the CPU afterwards.

    Returns
    -------
    Dataset
        Along ``record``: ``loss``, ``step``, ``examples``, ``seconds``, the part of them spent
        ``waiting`` for data, and the watched tensors. The attribute ``rank`` is 0 in the first
        process, which should be the one that saves the model.

    Examples
    --------
    >>> from uhecr import geometry, models, simulate
    >>> model = models.ShowerTransformer(geometry.HexGrid(), width=10, layers=1)
    >>> int(fit(model, simulate.showers(256), epochs=2).examples[-1])
    512
    """
    from uhecr.training.loop import Loop  # Lightning takes seconds to import

    lengths = {"epochs": epochs, "n_skies": n_skies, "seconds": seconds}
    length = {name: float(positive(name, v)) for name, v in lengths.items() if v is not None}
    if len(length) != 1:
        raise ValueError(f"give exactly one of {', '.join(lengths)}")
    if precision not in ("auto", "float32", "bfloat16"):
        raise ValueError(f"precision must be 'auto', 'float32' or 'bfloat16', got {precision!r}")
    if precision == "bfloat16" and not getattr(model, "tolerates_bfloat16", True):
        raise ValueError(f"{type(model).__name__} needs float32")
    if stored := isinstance(source, xr.Dataset):
        dimension = example_dimension(source)
        total = count("the number of training examples", source.sizes[dimension]) * (epochs or 0)
    elif epochs or not hasattr(source, "sample"):
        raise ValueError("source must be a dataset, or a scenario together with n_skies or seconds")
    else:
        dimension, total = "sky", 0
    if hasattr(model, "loss") == (targets is not None):
        raise TypeError(f"{type(model).__name__} needs either a method loss(batch), or targets=")
    if targets is not None:
        model = Regression(model, targets, source if stored else source.sample(100, seed))
    batch_size = count("batch_size", _BATCH_SIZE[dimension] if batch_size is None else batch_size)
    weight_decay = _WEIGHT_DECAY[dimension] if weight_decay is None else weight_decay

    def progress(run: RunState) -> float:
        return run.seconds / seconds if seconds else run.examples / (n_skies or total)

    settings = length | {
        "seed": count("seed", seed, minimum=0),
        "targets": targets,
        "batch_size": batch_size,
        "learning_rate": float(positive("learning_rate", learning_rate)),
        "weight_decay": weight_decay,
        "watch": list(watch),
        "precision": precision,
        "data": fingerprint(source) if stored else source.configuration(),
        "model": model.configuration() if hasattr(model, "configuration") else repr(model),
    }
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    optimizer = _optimizer(model, weight_decay)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        if hasattr(model, "prepare"):
            model.prepare(source)
        run = RunState(settings)
        with suppress(*[FileExistsError] * restart):
            run = load_run(path, settings, model, optimizer) if path and path.exists() else run
        vars(model).pop("notes", None)  # they describe the weights as they were loaded
        loop = Loop(Stream(model, source, batch_size, seed), optimizer, run, progress, path)
        rank = loop.complete(accelerator, count("devices", devices), count("nodes", nodes))

    history = xr.Dataset({key: ("record", [r[key] for r in run.records]) for key in run.records[0]})
    for name, values in run.snapshots.items():
        axes = [f"{name}_{k}" for k in range(values.ndim - 1)]
        history[name] = (("record", *axes), values.numpy())
    return history.assign_attrs(rank=rank)


def _optimizer(model: Any, weight_decay: float) -> torch.optim.Optimizer:
    from pytorch_optimizer import SOAP

    exceptions, groups = getattr(model, "optimizer_settings", {}), []
    for name, parameter in model.named_parameters():
        is_matrix = parameter.ndim > 1 and exceptions.get(name, {}).get("as_matrix", True)
        defaults = {
            "params": [parameter],
            "pace": 1.0,
            "weight_decay": weight_decay if is_matrix else 0.0,
            # Longer axes cost more to rotate than they gain; with none, SOAP is AdamW.
            "max_precondition_dim": 200 if is_matrix else 0,
        }
        groups.append(defaults | exceptions.get(name, {}))
    return SOAP(groups, betas=(0.9, 0.99), precondition_frequency=20)


def predict(model: Any, dataset: xr.Dataset, batch_size: int | None = None) -> xr.Dataset:
    """Apply a model to a dataset, in evaluation mode and on the model's device.

    Returns
    -------
    Dataset
        For a shower network: each target, its standard uncertainty ``<target>_error``, the flag
        ``in_range``, and in ``out_of_range`` the quantities in which an event lies beyond the
        training data. For a sky network: :meth:`uhecr.models.SkyNetwork.sample`.

    Examples
    --------
    >>> from uhecr import models, simulate
    >>> list(predict(models.pretrained("shower-hexconv"), simulate.showers(3)))[:2]
    ['xmax', 'xmax_error']
    """
    if hasattr(model, "examples") and hasattr(model, "predict"):
        return model.predict(dataset, batch_size)
    return model_outputs(model, dataset, batch_size)
