"""From labelled images and a size budget to a trained, exported and ranked classifier.

The names in `__all__` are the whole Python interface. Every module is internal.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profiling.errors import InputError, RunError

if TYPE_CHECKING:
    from profiling.classifier import Classifier

# OpenMP's threads spin while they wait for each other, so one that shares its core with another
# program holds them all up. With a shorter spin, they sleep between one small operation and the
# next, which is slower when alone. OpenMP reads this when PyTorch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "400")

# On CUDA, PyTorch sends some small matrix products to Triton, which needs a C compiler, and a slim
# machine has none. This keeps them on the built-in kernels. PyTorch reads it when first imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")

__all__ = ["Classifier", "InputError", "Results", "RunError", "run"]


@dataclass(frozen=True)
class Results:
    """A finished run: its folder, and the rows of its results.json."""

    folder: Path
    rows: list[dict[str, Any]]


def run(settings: Mapping[str, Any], out: str | os.PathLike[str] | None = None) -> Results:
    """Do what `pipeline run` does. `settings` has the keys and sections of a config file.

    Raises InputError for wrong input, and RunError for any other failure with a known cause.
    """
    from pipeline.commands.failures import explained
    from pipeline.commands.run import run_all
    from pipeline.config.options import checked, flatten
    from pipeline.runs.resolving import located

    with explained():
        given = located(checked(flatten(settings)), Path())
        folder, report = run_all(given, None if out is None else Path(out))
    return Results(folder, report.rows)


def __getattr__(name: str) -> "type[Classifier]":
    """Imported when first asked for, so that `--help` need not wait for NumPy."""
    if name != "Classifier":
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    from profiling.classifier import Classifier

    return Classifier
