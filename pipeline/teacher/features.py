"""A teacher's vector for each photo. They are cached by the pixels that it sees, so a sweep, a run
that goes on from another, and one that was stopped all compute none twice.
"""

import hashlib
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pipeline.console import progress
from pipeline.data.batches import to_unit_range
from pipeline.data.cache.entries import cache_folder, locked
from pipeline.data.dataset import Split
from pipeline.data.identity import digest
from pipeline.networks.model import Model
from pipeline.training.compute import Compute
from profiling.errors import InputError, RunError
from profiling.images import ImageSize, fit_image, read_image
from profiling.runtimes.runner import Floats, Images

FORMAT = 1
"""Raise this whenever the same pixels would get other features."""
BATCHES = {"cpu": 8, "cuda": 64}
_MOST_THREADS = 4


def features_of(
    model: Model, size: ImageSize, parts: list[Split], compute: Compute
) -> list[Floats]:
    """For each part, a row a photo."""
    key = hashlib.sha256(ascii((FORMAT, size, compute.device.type)).encode())
    for tensor in model.state_dict().values():
        key.update(tensor.numpy().tobytes())
    path = cache_folder() / "features" / f"{key.hexdigest()[:24]}.sqlite"
    photos = [(part, row) for part in parts for row in range(len(part))]
    with locked(path.with_suffix(".lock")):
        try:
            features = _through_cache(path, model.to(compute.device), size, photos, compute)
        except sqlite3.OperationalError as error:
            raise RunError(
                f"Cannot use {path}: {error}. Set PIPELINE_CACHE to a writable folder with room."
            ) from error
        except sqlite3.DatabaseError:  # It is damaged, and is only a cache.
            path.unlink()
            features = _through_cache(path, model, size, photos, compute)
    if not np.isfinite(features).all():
        raise InputError("The teacher's features are not finite. Give another --teacher.")
    return np.split(features, np.cumsum([len(part) for part in parts[:-1]]))


def run_teacher(model: Model, images: list[Images], compute: Compute) -> Floats:
    """Always on a whole batch, so that a photo's features do not depend on what was missing."""
    shape = BATCHES[compute.device.type], *images[0].shape
    batch = torch.from_numpy(np.resize(np.stack(images), shape)).to(compute.device)
    with torch.no_grad(), compute.autocast():
        features: Floats = model(to_unit_range(batch)).float().cpu().numpy()[: len(images)]
    return features


def _through_cache(
    path: Path, model: Model, size: ImageSize, photos: list[tuple[Split, int]], compute: Compute
) -> Floats:
    """`files` spares decoding one that is unchanged since its pixels were last seen."""
    found: list[bytes] = []
    step = BATCHES[compute.device.type]
    with (
        closing(sqlite3.connect(path)) as store,
        ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool,
        progress("The teacher's features", len(photos)) as report,
    ):
        store.execute("CREATE TABLE IF NOT EXISTS features (pixels PRIMARY KEY, vector)")
        store.execute("CREATE TABLE IF NOT EXISTS files (stamp PRIMARY KEY, pixels)")

        def one(query: str, key: bytes | None) -> bytes | None:
            return next((value for (value,) in store.execute(query, [key])), None)

        def vector(pixels: bytes | None) -> bytes | None:
            return one("SELECT vector FROM features WHERE pixels = ?", pixels)

        for start in range(0, len(photos), step):
            batch = photos[start : start + step]
            stamps = [_stamp(*photo) for photo in batch]
            keys = [one("SELECT pixels FROM files WHERE stamp = ?", stamp) for stamp in stamps]
            unread = {i: batch[i] for i, key in enumerate(keys) if not vector(key)}
            read = dict(zip(unread, pool.map(partial(_pixels, size), unread.values()), strict=True))
            with store:
                for i, pixels in read.items():
                    keys[i] = digest(pixels)
                    if stamps[i]:
                        store.execute("REPLACE INTO files VALUES (?, ?)", (stamps[i], keys[i]))
                if new := {keys[i]: pixels for i, pixels in read.items() if not vector(keys[i])}:
                    vectors = map(np.ndarray.tobytes, run_teacher(model, [*new.values()], compute))
                    store.executemany(
                        "INSERT INTO features VALUES (?, ?)", zip(new, vectors, strict=True)
                    )
            found += filter(None, map(vector, keys))
            report(len(found))
    return np.frombuffer(bytearray().join(found), np.float32).reshape(len(photos), -1)


def _stamp(split: Split, row: int) -> bytes | None:
    if split.files is None:
        return None
    with suppress(OSError):
        status = Path(os.fsdecode(split.files[row])).stat()
        state = status.st_size, status.st_mtime_ns, status.st_ctime_ns, *(split.value_range or ())
        return b" ".join([split.files[row], *(b"%d" % number for number in state)])
    return None


def _pixels(size: ImageSize, photo: tuple[Split, int]) -> Images:
    """The photo itself, and not the student's few pixels of it."""
    split, row = photo
    if split.files is None:
        return fit_image(Image.fromarray(split.images[row].squeeze()), size, 3)
    return read_image(Path(os.fsdecode(split.files[row])), size, 3, value_range=split.value_range)
