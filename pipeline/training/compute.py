"""Where and how training runs: the device, its precision, and its random numbers."""

import ctypes
import gc
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from pipeline.config.schema import ComputeSettings
from pipeline.console import warn
from profiling.errors import InputError
from profiling.runtimes.cuda_driver import gpu_name, gpu_problem, newest_cuda

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_OTHER_TORCH = "install a PyTorch built for CUDA 12.6, as pytorch.org describes"


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if problem := cuda_problem(index := int(match[1] or 0)):
        raise InputError(f"The device {name} is absent or unusable. {problem} Or use --device cpu.")
    return torch.device("cuda", index)


@cache
def _best_device() -> torch.device:
    if not (problem := cuda_problem(0)):
        return torch.device("cuda", 0)
    if not gpu_problem():
        warn(f"The {gpu_name()} cannot be used, so this runs on the CPU. {problem}")
    return torch.device("cpu")


def cuda_problem(index: int) -> str | None:
    """Return the reason that PyTorch cannot train on this GPU, or None if it can.

    A kernel is run, because PyTorch calls a GPU available even when it has no code for that GPU.
    """
    if not torch.cuda.is_available():
        if problem := gpu_problem():
            return problem
        if not torch.version.cuda:
            return "This PyTorch is built without CUDA. Install one that is built with it."
        return (
            f"The driver supports CUDA up to {newest_cuda()}, and this PyTorch is built for "
            f"{torch.version.cuda}. Update the driver (CUDA 13 needs 580), or {_OTHER_TORCH}."
        )
    if index >= torch.cuda.device_count():
        return f"PyTorch finds {torch.cuda.device_count()} CUDA GPUs."
    try:
        (torch.ones(2, device=f"cuda:{index}") + 1).cpu()
    except RuntimeError as error:
        if "no kernel image" not in (reason := str(error).partition("\n")[0]):
            return f"A test computation on the GPU failed: {reason}."
        own = "{}.{}".format(*torch.cuda.get_device_capability(index))
        return (
            f"It has compute capability {own}, and this PyTorch has code only for "
            f"{', '.join(torch.cuda.get_arch_list())}. For a GPU under 7.5, {_OTHER_TORCH}."
        )
    return None


@dataclass(frozen=True)
class Compute:
    device: torch.device
    settings: ComputeSettings

    def prepare(self) -> None:
        """Set PyTorch's process-wide switches."""
        if self.device.type != "cuda":
            _keep_freed_memory()
            return
        torch.cuda.set_device(self.device.index or 0)
        deterministic = self.settings.deterministic
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(deterministic, warn_only=True)
        torch.backends.cudnn.benchmark = not deterministic

    @contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """Leave one core free. Small operations gain little from the last core, and slow down
        greatly if another program is using it.

        The number of threads does not follow the machine's load, because it changes the last bits
        of a result.
        """
        usual = torch.get_num_threads()
        if self.settings.spare_core and self.device.type == "cpu":
            torch.set_num_threads(max(1, min(usual, _usable_cores() - 1)))
        try:
            yield
        finally:
            torch.set_num_threads(usual)

    def release(self) -> None:
        """Give back a finished trainer's memory, which a cycle of references still holds."""
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
        elif _HAS_GLIBC:
            ctypes.CDLL(None).malloc_trim(0)

    def autocast(self) -> torch.autocast:
        """Use bf16 if the GPU has it. Older GPUs stay in fp32, as fp16 would need loss scaling."""
        enabled = (
            self.settings.mixed_precision
            and self.device.type == "cuda"
            and torch.cuda.get_device_capability(self.device)[0] >= 8
        )
        # A cached cast would outlive the capture of a CUDA graph.
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def seed(self, *keys: int) -> None:
        """Every step is seeded from its number, so a checkpoint needs no generator state."""
        value = int(np.random.SeedSequence(keys).generate_state(1)[0])
        torch.default_generator.manual_seed(value)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(value)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the system, which causes page faults each step."""
    if _HAS_GLIBC:
        trim_threshold, most_mappings = -1, -4
        library = ctypes.CDLL(None)
        library.mallopt(trim_threshold, 2**31 - 1)
        library.mallopt(most_mappings, 0)
