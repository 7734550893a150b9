"""Knowing an image again by its pixels, whatever its name, label or split."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from pipeline.data.sources.listing import SPLITS
from profiling.errors import InputError

# Seeds the digests, and through their order the drawn splits. Changing it changes fingerprints.
SPLIT_SEED = b"mc-darts"
DIGEST_BYTES = 16

_THUMBNAILS = "thumbnails"
_NONE = np.zeros(0, np.uint8)


class Seen(dict[bytes, int]):
    """Images' digests, and the split that each was in. Training counts over any other."""

    thumbnails: NDArray[np.uint8] = _NONE
    """Of those that were trained on, unless the run is too old."""


def digest(pixels: NDArray[np.uint8]) -> bytes:
    """Of an image at the model's size. A grey one counts as three equal channels."""
    colour = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).tobytes()
    return hashlib.blake2b(colour, digest_size=DIGEST_BYTES, salt=SPLIT_SEED).digest()


def encode_seen(seen: Seen) -> bytes:
    arrays = {}
    for split, name in enumerate(SPLITS):
        joined = b"".join(key for key, own in seen.items() if own == split)
        arrays[name] = np.frombuffer(joined, np.uint8).reshape(-1, DIGEST_BYTES)
    if len(seen.thumbnails):
        arrays[_THUMBNAILS] = seen.thumbnails
    return safetensors.numpy.save(arrays)


def read_seen(path: Path, mend: str) -> Seen:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        seen = Seen((row.tobytes(), i) for i, name in enumerate(SPLITS) for row in arrays[name])
        seen.thumbnails = arrays.get(_THUMBNAILS, _NONE)
        return seen
    except (SafetensorError, KeyError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {mend}") from error
