"""Print messages and progress on stderr. Progress is a bar on a terminal, and lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 20


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def info(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    info(f"Warning: {message}")


@contextmanager
def progress(label: str, total: int, start: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of items that are done, out of `total`."""
    if sys.stderr.isatty():
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(printable(label), total=total, completed=start)
            yield lambda done: bar.update(task, completed=done)
        return

    began = last_line = time.monotonic()

    def report(done: int) -> None:
        nonlocal last_line
        now = time.monotonic()
        if done >= total:
            info(f"{label}: {done}/{total} in {timedelta(seconds=round(now - began))}")
        elif now - last_line >= SECONDS_BETWEEN_LINES and done > start:
            left = (now - began) * (total - done) / (done - start)
            info(f"{label}: {done}/{total}, {timedelta(seconds=round(left))} left")
            last_line = now

    yield report
