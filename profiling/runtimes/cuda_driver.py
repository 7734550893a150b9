"""Make the few CUDA calls that running a TensorRT engine needs.

The calls go straight to the driver's library, which every machine with an NVIDIA GPU has. So a
device needs no CUDA package for Python. They use the first GPU that CUDA_VISIBLE_DEVICES allows.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

import numpy as np
from numpy.typing import NDArray

from profiling.errors import RunError

_STREAM_NON_BLOCKING = 1
_CAPTURE_THREAD_LOCAL = 1
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise RunError("No NVIDIA driver is installed.") from error


def _call(name: str, *arguments: object) -> None:
    status = getattr(_driver(), name)(*arguments)
    if status != 0:
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise RunError(f"CUDA's {name} failed: {(text.value or b'error').decode()} ({status}).")


def _device() -> c_int:
    _call("cuInit", 0)
    device = c_int()
    _call("cuDeviceGet", byref(device), 0)
    return device


def gpu_problem() -> str | None:
    """Return the reason why no GPU can be used here, or None if one can."""
    try:
        _device()
    except RunError as error:
        return f"{error} An NVIDIA GPU and its driver are needed (in Docker: --gpus all)."
    return None


def gpu_name() -> str | None:
    if gpu_problem():
        return None
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), _device())
    return name.value.decode()


def compute_capability() -> tuple[int, int] | None:
    if gpu_problem():
        return None
    major, minor = c_int(), c_int()
    for value, attribute in ((major, _CAPABILITY_MAJOR), (minor, _CAPABILITY_MINOR)):
        _call("cuDeviceGetAttribute", byref(value), attribute, _device())
    return major.value, minor.value


def newest_cuda() -> str:
    """Return the newest version of CUDA that the driver supports."""
    version = c_int()
    _call("cuDriverGetVersion", byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


class Stream:
    """A stream is a queue of GPU work.

    Its allocations are never freed. Streams are used only in child processes, which soon end.
    """

    def __init__(self) -> None:
        # TensorRT works in the device's primary context, so memory must come from that context.
        context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(context), _device())
        _call("cuCtxSetCurrent", context)
        self._stream = c_void_p()
        _call("cuStreamCreate", byref(self._stream), _STREAM_NON_BLOCKING)
        self.handle = self._stream.value

    def allocate(self, size_bytes: int) -> int:
        address = c_uint64()
        _call("cuMemAlloc_v2", byref(address), c_size_t(size_bytes))
        return address.value

    def upload(self, array: NDArray[np.float32], address: int) -> None:
        source, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        _call("cuMemcpyHtoDAsync_v2", c_uint64(address), source, size, self._stream)
        self.wait()

    def download(self, address: int, array: NDArray[np.float32]) -> None:
        destination, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        _call("cuMemcpyDtoHAsync_v2", destination, c_uint64(address), size, self._stream)
        self.wait()

    def wait(self) -> None:
        _call("cuStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record the work of `enqueue` as a CUDA graph, and return a call that replays it."""
        graph, executable = c_void_p(), c_void_p()
        _call("cuStreamBeginCapture_v2", self._stream, _CAPTURE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            _call("cuStreamEndCapture", self._stream, byref(graph))
        _call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        return lambda: _call("cuGraphLaunch", executable, self._stream)
