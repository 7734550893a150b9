"""Run models on ONNX Runtime 1.16 or later, with its CPU or CUDA provider."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from profiling.errors import RunError
from profiling.runtimes.runner import Floats

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


def library() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise RunError(
            f"ONNX Runtime cannot be imported ({error}). Install it: pip install onnxruntime "
            "(onnxruntime-gpu for CUDA)."
        ) from error
    return onnxruntime


def open_session(
    model: Path | bytes, threads: int | None = None, cuda: bool = False, optimize: bool = True
) -> Any:
    """Open a session.

    Without `threads`, follow OMP_NUM_THREADS as PyTorch does, or use every core.
    """
    onnxruntime = library()
    options = onnxruntime.SessionOptions()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = threads or (int(limit) if limit.isdecimal() else 0)
    # An idle session's threads would otherwise spin, and slow the session that is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Every failure is raised, so logging it too would only repeat it.
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if cuda:
        _load_cuda(onnxruntime)
    source, name = (str(model), model.name) if isinstance(model, Path) else (model, "the model")
    try:
        session = onnxruntime.InferenceSession(source, options, [_CUDA if cuda else _CPU])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise RunError(f"ONNX Runtime cannot load {name}: {error}") from error
    # ONNX Runtime silently falls back to the CPU, both when it loads a model and when it runs one.
    session.disable_fallback()
    if cuda and session.get_providers()[0] != _CUDA:
        raise RunError(
            "ONNX Runtime could not start its CUDA provider. Install the CUDA and cuDNN versions "
            f"that onnxruntime-gpu {onnxruntime.__version__} was built for."
        )
    return session


def _load_cuda(onnxruntime: Any) -> None:
    if _CUDA not in onnxruntime.get_available_providers():
        raise RunError("This ONNX Runtime has no CUDA provider. Replace it with onnxruntime-gpu.")
    if hasattr(onnxruntime, "preload_dlls"):
        # From version 1.21, this call finds the CUDA libraries that pip installed.
        onnxruntime.preload_dlls()


class OnnxRuntimeRunner:
    def __init__(
        self,
        model: Path | bytes,
        threads: int | None = None,
        cuda: bool = False,
        optimize: bool = True,
    ) -> None:
        self._session = open_session(model, threads, cuda, optimize)
        self._cuda = cuda
        self._input = self._session.get_inputs()[0].name
        self._output = self._session.get_outputs()[0].name
        self.image_shape = tuple(self._session.get_inputs()[0].shape[1:])
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if len(self.image_shape) != 3 or not all(isinstance(n, int) for n in self.image_shape):
            raise RunError("The model does not take images of one fixed size, N x C x H x W.")

    def run(self, batch: Floats) -> Floats:
        try:
            logits: Floats = self._session.run([self._output], {self._input: batch})[0]
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model: {error}") from error
        return logits

    def bind(self, batch: Floats) -> Callable[[], object]:
        if not self._cuda:
            return partial(self._session.run, [self._output], {self._input: batch})
        on_gpu = library().OrtValue.ortvalue_from_numpy
        # Keep references to these tensors, so that their GPU memory outlives this call.
        self._bound = on_gpu(batch, "cuda", 0), on_gpu(self.run(batch), "cuda", 0)
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(self._input, self._bound[0])
        binding.bind_ortvalue_output(self._output, self._bound[1])
        # A run ends by waiting for its CUDA stream, so the call covers the GPU's work.
        return partial(self._session.run_with_iobinding, binding)
