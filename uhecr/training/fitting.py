"""Fit a model to data, and apply it."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from uhecr._arrays import count, positive
from uhecr._files import PathLike
from uhecr.data.feeding import examples, model_outputs, shuffled_batches
from uhecr.data.schema import example_dimension, fingerprint
from uhecr.training.checkpoint import RunState, load_run

_BATCH_SIZE = {"event": 128, "sky": 8}
_TRAINING_SKIES = 2**40  # where they start in a seed's sequence, far from any test sky


def fit(
    model: Any,
    source: Any,
    *,
    epochs: float | None = None,
    n_skies: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    learning_rate: float = 3e-3,
    weight_decay: float = 0.05,
    watch: Sequence[str] = (),
    checkpoint: PathLike | None = None,
    accelerator: str = "auto",
) -> xr.Dataset:
    """Train a model in place, with one cycle of the learning rate.

    The optimizer is SOAP (Vyas et al., arXiv:2409.11321): AdamW in the eigenbasis of each weight
    matrix's gradients, which here needs about half the examples for the same loss.

    Parameters
    ----------
    model : Module
        With a method ``loss(batch)``; see :class:`uhecr.data.DatasetModel`.
    source : Dataset or SkyScenario
        A dataset in memory, one opened from a store, which is then streamed, or a scenario from
        which new skies are drawn for each step. Those are never skies that ``sample`` gives.
    epochs, n_skies, seconds
        The length of the run; give one of them. With ``seconds`` the number of steps varies.
        Otherwise the seed and the initial weights fix the result on a given CPU.
    batch_size : int, optional
        128 events or 8 skies by default.
    weight_decay : float
        Of matrices. A model's dict ``optimizer_settings`` may give a parameter, by name, its own
        ``weight_decay`` and ``pace`` (a factor on the learning rate); it then gets plain AdamW.
    watch : sequence of str
        Tensor attributes of the model to record along the way, such as ``"positional_encoding"``.
    checkpoint : path, optional
        A file that is rewritten every 15 s. If it exists, the run continues from it.
    accelerator : str
        As in Lightning. The model returns to the CPU afterwards.

    Returns
    -------
    Dataset
        ``loss``, ``step``, ``examples``, ``seconds`` and the watched tensors, along ``record``.
    """
    from uhecr.training.loop import Loop  # Lightning takes seconds to import

    if not hasattr(model, "loss"):
        raise TypeError(f"{type(model).__name__} needs a method loss(batch) to be trained")
    lengths = {"epochs": epochs, "n_skies": n_skies, "seconds": seconds}
    length = {name: float(positive(name, v)) for name, v in lengths.items() if v is not None}
    if len(length) != 1:
        raise ValueError(f"give exactly one of {', '.join(lengths)}")
    if stored := isinstance(source, xr.Dataset):
        dimension = example_dimension(source)
        total = count("the number of training examples", source.sizes[dimension]) * (epochs or 0)
    elif epochs or not hasattr(source, "sample"):
        raise ValueError("source must be a dataset, or a scenario together with n_skies or seconds")
    else:
        dimension, total = "sky", 0
    batch_size = count("batch_size", _BATCH_SIZE[dimension] if batch_size is None else batch_size)

    def progress(run: RunState) -> float:
        return run.seconds / seconds if seconds else run.examples / (n_skies or total)

    settings = length | {
        "seed": seed,
        "batch_size": batch_size,
        "learning_rate": float(positive("learning_rate", learning_rate)),
        "weight_decay": weight_decay,
        "watch": list(watch),
        "data": fingerprint(source) if stored else source.configuration(),
        "model": model.configuration() if hasattr(model, "configuration") else repr(model),
    }
    path = None if checkpoint is None else Path(checkpoint)
    optimizer = _optimizer(model, weight_decay)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if path and path.exists():
            run = load_run(path, settings, model, optimizer)
        else:
            run = RunState(settings)
            if hasattr(model, "prepare"):
                model.prepare(source)
        batches = (shuffled_batches if stored else _drawn_batches)(
            model, source, batch_size, seed, run.step
        )
        Loop(model, optimizer, run, progress, watch, path).complete(batches, accelerator)

    history = xr.Dataset({key: ("record", [r[key] for r in run.records]) for key in run.records[0]})
    for name, values in run.snapshots.items():
        axes = [f"{name}_{k}" for k in range(values.ndim - 1)]
        history[name] = (("record", *axes), values.numpy())
    return history


def _drawn_batches(model: Any, scenario: Any, size: int, seed: int, start: int) -> Iterator[Any]:
    for step in itertools.count(start):
        skies = scenario.sample(size, seed, start=_TRAINING_SKIES + step * size)
        yield examples(model, skies)[np.arange(size)]


def _optimizer(model: Any, weight_decay: float) -> torch.optim.Optimizer:
    from pytorch_optimizer import SOAP

    exceptions, groups = getattr(model, "optimizer_settings", {}), []
    for name, parameter in model.named_parameters():
        is_matrix = parameter.ndim > 1 and name not in exceptions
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
    """
    if hasattr(model, "examples") and hasattr(model, "predict"):
        return model.predict(dataset, batch_size)
    return model_outputs(model, dataset, batch_size)
