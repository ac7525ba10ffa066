"""The training loop, as a Lightning module."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor

from uhecr._progress import progress_bar
from uhecr.data.feeding import evaluating, to_model
from uhecr.training.checkpoint import RunState, save_run

_RECORDS = 25
_WARM_UP = 0.15
_CHECKPOINT_SECONDS = 15.0


def one_cycle(progress: float) -> float:
    """Return the learning rate as a share of its peak: a linear rise, then a cosine to zero."""
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))


class Loop(lightning.LightningModule):
    """Trains ``model`` until ``progress(run)`` reaches one."""

    def __init__(
        self,
        model: Any,
        optimizer: torch.optim.Optimizer,
        run: RunState,
        progress: Callable[[RunState], float],
        watch: Sequence[str],
        checkpoint: Path | None,
    ) -> None:
        super().__init__()
        self.model, self.optimizer, self.run = model, optimizer, run
        self.progress, self.watch, self.checkpoint = progress, watch, checkpoint
        self.automatic_optimization = False

    def complete(self, batches: Iterable[Any], accelerator: str) -> None:
        """Run the remaining steps, without Lightning's messages and files."""
        if not self.run.records:
            self._record()
        if self.progress(self.run) >= 1:
            return
        logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
        level = logger.level
        logger.setLevel(logging.WARNING)
        try:
            with warnings.catch_warnings(), progress_bar("Training") as self._advance:
                warnings.filterwarnings("ignore", module="lightning")
                trainer = lightning.Trainer(
                    accelerator=accelerator, devices=1, max_epochs=1, barebones=True
                )
                with evaluating(self.model):  # restores the caller's modes afterwards
                    self.model.train()
                    trainer.fit(self, batches)
        finally:
            logger.setLevel(level)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return to_model(batch, self.model)

    def on_train_start(self) -> None:
        # On a CPU the training thread's own time is the wall time of an idle machine, and unlike
        # it does not run on while other programs have the cores.
        self._clock = time.thread_time if self.device.type == "cpu" else time.perf_counter
        self._origin, self._saved = self._clock() - self.run.seconds, self.run.seconds

    def training_step(self, batch: Any) -> None:
        run = self.run
        rate = run.settings["learning_rate"] * one_cycle(self.progress(run))
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["pace"]
        losses: Tensor = self.model.loss(batch)
        loss = losses.mean()
        self.optimizer.zero_grad()
        self.manual_backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        if not (loss + norm).isfinite():
            cause = "gradient" if loss.isfinite() else "loss"
            raise FloatingPointError(
                f"the {cause} is not finite at step {run.step}; the model keeps its last good "
                "weights. Look for extreme inputs, or lower the learning rate"
            )
        self.optimizer.step()
        run.step, run.examples = run.step + 1, run.examples + losses.numel()
        run.seconds = self._clock() - self._origin
        run.losses.append(loss.item())

        progress = min(self.progress(run), 1.0)
        self._advance(progress)
        self.trainer.should_stop = progress == 1
        # Records crowd towards the start, where most changes.
        if progress == 1 or progress >= (len(run.records) / _RECORDS) ** 2:
            self._record()
        if self.checkpoint and (progress == 1 or run.seconds > self._saved + _CHECKPOINT_SECONDS):
            save_run(self.checkpoint, run, self.model, self.optimizer)
            self._saved = run.seconds

    def _record(self) -> None:
        run = self.run
        loss = sum(run.losses) / len(run.losses) if run.losses else math.nan
        run.records.append(
            {"step": run.step, "examples": run.examples, "seconds": run.seconds, "loss": loss}
        )
        run.losses = []
        for name in self.watch:
            now = getattr(self.model, name).detach().cpu()[None]
            run.snapshots[name] = torch.cat([run.snapshots.get(name, now[:0]), now])
