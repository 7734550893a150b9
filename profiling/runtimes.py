"""The table of runtimes: which of them work here, and scoring images with one."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from profiling import onnxruntime_runner, probe_model, tensorrt_runner
from profiling.child import in_child
from profiling.cuda_driver import gpu_problem
from profiling.engines import ensure_engine
from profiling.errors import InputError, RunError
from profiling.onnxruntime_runner import OnnxRuntimeRunner
from profiling.runner import Floats, Images, Runner, batches, relative_error
from profiling.tensorrt_runner import TensorRTRunner


@dataclass(frozen=True)
class Runtime:
    on_gpu: bool
    library: Callable[[], Any]
    """Imports the runtime's module."""
    load: Callable[[Path, int | None], Runner]
    """From the prepared file and a number of CPU threads."""
    prepare: Callable[[Path], Path] = Path
    """From an ONNX file to the file that `load` takes."""


RUNTIMES = {
    "onnxruntime-cpu": Runtime(False, onnxruntime_runner.library, OnnxRuntimeRunner),
    "onnxruntime-cuda": Runtime(
        True, onnxruntime_runner.library, partial(OnnxRuntimeRunner, cuda=True)
    ),
    "tensorrt": Runtime(
        True, tensorrt_runner.library, lambda path, _: TensorRTRunner(path), ensure_engine
    ),
    "tensorrt-cuda-graph": Runtime(
        True,
        tensorrt_runner.library,
        lambda path, _: TensorRTRunner(path, cuda_graph=True),
        ensure_engine,
    ),
}


def find_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"There is no runtime named {name!r}. Choose from {', '.join(RUNTIMES)}.")
    return RUNTIMES[name]


def probe() -> dict[str, str | None]:
    """For each runtime, None if it has just run a model correctly, or else why not."""
    return {name: runtime_problem(name) for name in RUNTIMES}


@cache
def runtime_problem(name: str) -> str | None:
    side = probe_model.IMAGE_SIZE
    images = np.arange(2 * side * side, dtype=np.uint8).reshape(2, side, side, 1)
    expected = np.outer(images.mean(axis=(1, 2, 3)) / 255, probe_model.WEIGHTS).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.onnx")
        path.write_bytes(probe_model.ONNX_BYTES)
        try:
            logits = predict(path, images, name)
        except RunError as error:
            return str(error)
    if relative_error(logits, expected) > 0.01:
        return "It gave a wrong answer for a tiny model. Install it and its driver again."
    return None


def predict(path: Path, images: Images, runtime: str = "onnxruntime-cpu") -> Floats:
    """The logits of an ONNX file for uint8 N x H x W x C images, read a batch at a time."""
    chosen = find_runtime(runtime)
    if not chosen.on_gpu:
        return logits_of(chosen.load(chosen.prepare(path), None), images)
    if problem := gpu_problem():
        raise RunError(problem)
    with tempfile.TemporaryDirectory() as folder:
        images_file, logits_file = f"{folder}/images.npy", f"{folder}/logits.npy"
        np.save(images_file, images)
        in_child(_predict_files, runtime, str(chosen.prepare(path)), images_file, logits_file)
        logits: Floats = np.load(logits_file)
    return logits


def logits_of(runner: Runner, images: Images) -> Floats:
    channels, height, width = runner.image_shape
    if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
        raise InputError(
            f"The model takes uint8 images of {height} x {width} x {channels}, and got "
            f"{images.dtype} of {' x '.join(map(str, images.shape[1:]))}. "
            "Use the model.json that was exported with it."
        )
    if len(images) == 0:
        return runner.run(np.zeros((1, *runner.image_shape), np.float32))[:0]
    return np.concatenate([runner.run(batch) for batch in batches(images)])


def _predict_files(runtime: str, model_file: str, images_file: str, logits_file: str) -> None:
    runner = RUNTIMES[runtime].load(Path(model_file), None)
    np.save(logits_file, logits_of(runner, np.load(images_file, mmap_mode="r")))
