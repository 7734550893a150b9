"""A trainer's tensors on disk. The last two checkpoints are kept, in case one is damaged."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from pipeline.console import warn
from profiling.errors import InputError
from profiling.files import write_bytes

NAMES = "checkpoint.safetensors", "checkpoint.older.safetensors"


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write safetensors, with a checksum as one more tensor: the format has none of its own."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain | {"sha256": _checksum(plain)}))


def load_tensors(path: Path, into: Mapping[str, Tensor]) -> None:
    """Fill `into` from the file, or raise ValueError and leave it as it was."""
    try:
        stored = safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    if not torch.equal(stored.pop("sha256", torch.empty(0, dtype=torch.uint8)), _checksum(stored)):
        raise ValueError("its checksum is wrong")
    if {k: t.shape for k, t in stored.items()} != {k: t.shape for k, t in into.items()}:
        raise ValueError("it belongs to another network or schedule")
    with torch.no_grad():
        for name, tensor in into.items():
            tensor.copy_(stored[name])


def _checksum(tensors: Mapping[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def save(folder: Path, state: Mapping[str, Tensor], steps_done: int) -> None:
    newest, older = (folder / name for name in NAMES)
    if newest.exists():
        newest.replace(older)
    save_tensors(newest, {**state, "steps_done": torch.tensor(steps_done)})


def restore(folder: Path, state: Mapping[str, Tensor]) -> int:
    """Load the newest sound checkpoint into `state`, and give its steps: 0 if there is none."""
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
            + ". Put back a copy, or delete it to train this one model from the start."
        )
    return 0


def discard(folder: Path) -> None:
    for name in NAMES:
        (folder / name).unlink(missing_ok=True)
