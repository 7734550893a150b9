"""Save and restore a trainer's tensors.

The last two checkpoints are kept, in case one is damaged.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from pipeline.console import warn
from pipeline.networks.tensor_files import load_tensors, save_tensors
from profiling.errors import InputError

NAMES = "checkpoint.safetensors", "checkpoint.older.safetensors"


def save(folder: Path, state: Mapping[str, Tensor], steps_done: int) -> None:
    newest, older = (folder / name for name in NAMES)
    if newest.exists():
        newest.replace(older)
    save_tensors(newest, {**state, "steps_done": torch.tensor(steps_done)})


def restore(folder: Path, state: Mapping[str, Tensor]) -> int:
    """Load the newest intact checkpoint into `state`.

    Return its steps done, or 0 if there is none.
    """
    steps_done = torch.tensor(0)
    damaged: dict[Path, ValueError] = {}
    for path in filter(Path.exists, (folder / name for name in NAMES)):
        try:
            load_tensors(path, {**state, "steps_done": steps_done})
        except ValueError as error:
            damaged[path] = error
            continue
        for newer, reason in damaged.items():
            warn(f"{newer} is damaged ({reason}). Going on from the checkpoint before it.")
            newer.unlink()
        return int(steps_done)
    if damaged:
        raise InputError(
            "; ".join(f"The checkpoint {p} is damaged ({e})" for p, e in damaged.items())
            + ". Restore it from a copy, or delete it to train only this model from the start."
        )
    return 0


def discard(folder: Path) -> None:
    for name in NAMES:
        (folder / name).unlink(missing_ok=True)
