"""The search and retraining share this loop, which handles progress, checkpoints and signals."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from pipeline.console import info, progress
from pipeline.training import checkpoint
from pipeline.training.compute import Compute
from profiling.errors import RunError

STEPS_BETWEEN_CHECKS = 100
LEAST_SECONDS_AN_EPOCH = 5.0
"""An epoch ends with a checkpoint only if at least this long has passed since the last one."""


class Trainer(Protocol):
    """A step depends only on its index and on `state`, which the step changes in place."""

    rate_setting: str
    total_steps: int
    steps_per_epoch: int
    state: dict[str, Tensor]
    losses: Tensor

    def step(self, index: int) -> None: ...


def run_steps(
    trainer: Trainer,
    label: str,
    folder: Path,
    compute: Compute,
    on_save: Callable[[], None] = lambda: None,
    until: int | None = None,
) -> None:
    """Train to the end, or to the step `until`. Resume from any checkpoint in `folder`."""
    start, end = checkpoint.restore(folder, trainer.state), until or trainer.total_steps
    if start:
        info(f"{label}: going on from step {start}.")
    saved_at = time.monotonic()
    with _deferred_signals() as stop, progress(label, end, start) as report:
        for done in range(start + 1, end + 1):
            trainer.step(done - 1)
            stopping = stop.is_set()
            waited = time.monotonic() - saved_at
            due = (
                stopping
                or done == end
                or waited >= compute.settings.checkpoint_seconds
                or (done % trainer.steps_per_epoch == 0 and waited >= LEAST_SECONDS_AN_EPOCH)
            )
            if due or done % STEPS_BETWEEN_CHECKS == 0:
                _require_finite(trainer, label)
            if due:
                checkpoint.save(folder, trainer.state, done)
                on_save()
                saved_at = time.monotonic()
            if stopping:
                break
            report(done)
    if stop.is_set():
        raise KeyboardInterrupt


def _require_finite(trainer: Trainer, label: str) -> None:
    broken = (~torch.isfinite(trainer.losses)).nonzero()
    if len(broken):
        raise RunError(
            f"{label}: the loss is not finite at step {int(broken[0, 0]) + 1}. Run again with a "
            f"lower --set {trainer.rate_setting}, or on a GPU with "
            "--set compute.mixed_precision=false. Finished work is kept."
        )


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Defer Ctrl-C and SIGTERM until the current step ends. A second signal stops at once."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
