"""The training loop, as a Lightning module."""

import logging
import math
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from uhecr._memory import reusing_memory
from uhecr._progress import progress_bar
from uhecr.data.feeding import evaluating, to_model
from uhecr.training.checkpoint import RunState, save_run
from uhecr.training.regression import Regression
from uhecr.training.streams import Share, Stream

_RECORDS = 25
_WARM_UP = 0.15
_CHECKPOINT_SECONDS = 15.0


def one_cycle(progress: float) -> float:
    """Return the learning rate as a share of its peak: a linear rise, then a cosine to zero."""
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether a device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as cleanup:
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


class Loop(lightning.LightningModule):
    """Trains the model of a ``stream`` until ``progress(run)`` reaches one."""

    def __init__(
        self,
        stream: Stream,
        optimizer: torch.optim.Optimizer,
        run: RunState,
        progress: Callable[[RunState], float],
        checkpoint: Path | None,
    ) -> None:
        super().__init__()
        self.model, self.stream, self.optimizer = stream.model, stream, optimizer
        self.run, self.progress, self.checkpoint = run, progress, checkpoint
        self.automatic_optimization = False

    def complete(self, accelerator: str, devices: int, nodes: int) -> int:
        """Run the remaining steps, without Lightning's messages and files; return the rank."""
        if not self.run.records:
            self._record()
        with _quiet_lightning(), evaluating(self.model), ExitStack() as self._cleanup:
            self._cleanup.enter_context(reusing_memory())
            self.model.train()  # `evaluating` restores the caller's modes afterwards
            trainer = self._new_trainer(accelerator, devices, nodes)
            try:
                if self.progress(self.run) < 1:
                    trainer.fit(self)
            except SIGTERMException:  # which would end the process as if all had gone well
                sys.exit(128 + signal.SIGTERM)
        return trainer.global_rank

    def _new_trainer(self, accelerator: str, devices: int, nodes: int) -> lightning.Trainer:
        if accelerator == "auto":  # Apple's GPUs, which Lightning would choose too, lack float64
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        many, foreign = devices * nodes > 1, not hasattr(self.model, "configuration")
        return lightning.Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=nodes,
            strategy=DDPStrategy(find_unused_parameters=foreign) if many else "auto",
            # A single process takes no part in a cluster, even inside a SLURM job.
            plugins=[] if many else [LightningEnvironment()],
            # Under SLURM, Lightning would unpickle any checkpoint of its own that it finds here.
            default_root_dir=self._cleanup.enter_context(TemporaryDirectory()),
            max_epochs=1,
            barebones=True,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def train_dataloader(self) -> Iterator[Share]:
        ranks = self.global_rank, self.trainer.world_size
        shares = self.stream.shares(self.run.step, *ranks, self.device)
        return self._timed(self._cleanup.enter_context(shares))

    def _timed(self, shares: Iterator[Share]) -> Iterator[Share]:
        share = next(shares)
        self._origin, self._saved = time.perf_counter() - self.run.seconds, self.run.seconds
        while True:
            yield share
            asked, share = time.perf_counter(), next(shares)
            self.run.waiting += time.perf_counter() - asked

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return to_model(batch, self.model)

    def on_train_start(self) -> None:
        bar = nullcontext(float) if self.global_rank else progress_bar("Training")
        self._advance: Callable[[float], Any] = self._cleanup.enter_context(bar)
        precision = self.run.settings["precision"]
        suited = getattr(self.model, "tolerates_bfloat16", False) and has_bfloat16(self.device)
        self._halved = precision == "bfloat16" or (precision == "auto" and suited)

    def training_step(self, share: Share) -> None:
        run, ranks = self.run, self.trainer.world_size
        rate = run.settings["learning_rate"] * one_cycle(self.progress(run))
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["pace"]
        # Seeding each step makes dropout and noise the same after an interruption.
        seed = hash((run.settings["seed"], run.step, self.global_rank))
        (torch.manual_seed if self.device.type != "cpu" else torch.default_generator.manual_seed)(
            seed
        )
        with torch.autocast(self.device.type, torch.bfloat16, self._halved):
            losses: Tensor = self.model.loss(share.batch)
        loss = losses.mean() * (share.size * ranks / share.total)  # DDP averages over the ranks
        self.optimizer.zero_grad()
        self.manual_backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        # All processes must agree on when to stop.
        state = torch.tensor([loss.item(), time.perf_counter() - self._origin], dtype=torch.float64)
        if ranks > 1:
            state = self.trainer.strategy.reduce(state.to(self.device), reduce_op="mean")
        mean_loss, seconds = state.tolist()
        if not math.isfinite(mean_loss + norm.item()):
            cause = "gradient" if math.isfinite(mean_loss) else "loss"
            raise FloatingPointError(
                f"the {cause} is not finite at step {run.step}; the model and any checkpoint keep "
                "their last good weights. Look for extreme inputs, or lower the learning rate"
            )
        self.optimizer.step()

        run.step, run.examples, run.seconds = run.step + 1, run.examples + share.total, seconds
        run.losses.append(mean_loss)
        progress = min(self.progress(run), 1.0)
        self._advance(progress)
        self.trainer.should_stop = progress == 1
        # Records crowd towards the start, where most changes.
        if progress == 1 or progress >= (len(run.records) / _RECORDS) ** 2:
            self._record()
        pause = min(max(self._saved, 1), _CHECKPOINT_SECONDS)  # shorter while little is at stake
        due = progress == 1 or run.seconds > self._saved + pause
        if self.checkpoint and due and self.global_rank == 0:
            if all(parameter.isfinite().all() for parameter in self.model.parameters()):
                save_run(self.checkpoint, run, self.model, self.optimizer)
            self._saved = run.seconds

    def _record(self) -> None:
        run = self.run
        loss = sum(run.losses) / len(run.losses) if run.losses else math.nan
        counters = {name: getattr(run, name) for name in ("step", "examples", "seconds", "waiting")}
        run.records.append(counters | {"loss": loss})
        run.losses = []
        owner = self.model.module if isinstance(self.model, Regression) else self.model
        for name in run.settings["watch"]:
            now = attrgetter(name)(owner).detach().cpu()[None]
            run.snapshots[name] = torch.cat([run.snapshots.get(name, now[:0]), now])
