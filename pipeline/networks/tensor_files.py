"""Save and load tensors, with a checksum."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from profiling.errors import damaged
from profiling.files import write_bytes


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write a safetensors file. The format has no checksum, so one is added as an extra tensor."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain | {"sha256": _checksum(plain)}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the file's tensors, or raise ValueError if the file is damaged."""
    try:
        stored = safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    if not torch.equal(stored.pop("sha256", torch.empty(0, dtype=torch.uint8)), _checksum(stored)):
        raise ValueError("its checksum is wrong")
    return stored


def load_tensors(path: Path, into: Mapping[str, Tensor]) -> None:
    """Fill `into` from the file, or raise ValueError and leave `into` unchanged."""
    stored = read_tensors(path)
    if {k: t.shape for k, t in stored.items()} != {k: t.shape for k, t in into.items()}:
        raise ValueError("it belongs to another network or schedule")
    with torch.no_grad():
        for name, tensor in into.items():
            tensor.copy_(stored[name])


def load_or_refuse(path: Path, into: Mapping[str, Tensor]) -> None:
    try:
        load_tensors(path, into)
    except ValueError as error:
        raise damaged(path, error) from error


def _checksum(tensors: Mapping[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
