"""List the runtimes, test which of them work here, and score images with any of them."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from profiling.child import in_child
from profiling.errors import InputError, RunError
from profiling.runtimes import litert_runner, onnxruntime_runner, probe_model, tensorrt_runner
from profiling.runtimes.cuda_driver import gpu_problem
from profiling.runtimes.engines import ensure_engine
from profiling.runtimes.litert_runner import LiteRtRunner
from profiling.runtimes.onnxruntime_runner import OnnxRuntimeRunner
from profiling.runtimes.runner import Floats, Images, Runner, batches, relative_error
from profiling.runtimes.tensorrt_runner import TensorRTRunner

EXACT_LITERT = "litert-reference"


@dataclass(frozen=True)
class Runtime:
    on_gpu: bool
    library: Callable[[], Any]
    """This function imports the runtime's module."""
    load: Callable[[Any, int | None], Runner]
    """This function takes the prepared file (or its bytes, on a CPU) and a number of threads."""
    prepare: Callable[[Path], Path] = Path
    """This function turns a model file into the file that `load` takes, such as an engine."""
    is_litert: bool = False
    is_timed: bool = True

    def takes(self, path: Path) -> bool:
        """Tell whether this runtime runs the file.

        The uint8 file is for CPUs: TensorRT refuses it.
        """
        name = path.name.lower()
        return name.endswith(".tflite") == self.is_litert and not (
            self.on_gpu and name.endswith(".uint8.onnx")
        )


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
    "litert": Runtime(False, litert_runner.library, LiteRtRunner, is_litert=True),
    # This runtime gives a microcontroller's answers. Its speed matches no device, so it is not
    # timed.
    EXACT_LITERT: Runtime(
        False,
        litert_runner.library,
        partial(LiteRtRunner, reference=True),
        is_litert=True,
        is_timed=False,
    ),
}
TIMED = [name for name, runtime in RUNTIMES.items() if runtime.is_timed]


def runtimes_for(paths: Iterable[Path], among: Iterable[str] = TIMED) -> list[str]:
    """Return the runtimes in `among` that can run at least one of these files."""
    paths = list(paths)
    return [name for name in among if any(map(find_runtime(name).takes, paths))]


def usual_runtime(path: Path, preferred: str | None = None) -> str:
    return runtimes_for([path], [name for name in (preferred, *TIMED) if name in RUNTIMES])[0]


def find_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"There is no runtime named {name!r}. Choose from {', '.join(RUNTIMES)}.")
    return RUNTIMES[name]


def probe() -> dict[str, str | None]:
    """Run a tiny model on each runtime.

    Map each name to None if it works, or else to the reason.
    """
    return {name: runtime_problem(name) for name in RUNTIMES}


@cache
def runtime_problem(name: str) -> str | None:
    side = probe_model.IMAGE_SIZE
    images = np.arange(2 * side * side, dtype=np.uint8).reshape(2, side, side, 1)
    expected = np.outer(images.mean(axis=(1, 2, 3)) / 255, probe_model.WEIGHTS).astype(np.float32)
    runtime_file = next(file for file in probe_model.FILES if find_runtime(name).takes(Path(file)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, runtime_file)
        path.write_bytes(probe_model.FILES[runtime_file])
        try:
            logits = predict(path, images, name)
        except RunError as error:
            return str(error)
    if relative_error(logits, expected) > 0.01:
        return "It gave a wrong answer for a tiny test model. Reinstall the runtime and its driver."
    return None


def predict(path: Path, images: Images, runtime: str | None = None) -> Floats:
    """Return a model file's logits for uint8 N x H x W x C images, read one batch at a time."""
    runtime = runtime or usual_runtime(path)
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
