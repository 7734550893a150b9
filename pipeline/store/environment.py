"""The machine and the libraries that a run was made with."""

import platform
from importlib import metadata
from typing import Any

import torch

from profiling.machine import cpu_name

_LIBRARIES = (
    *("mc-darts-pipeline", "torch", "torchvision", "numpy", "pillow", "onnx"),
    *("onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx"),
    *("ai-edge-litert", "tflite-micro"),
)


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    return versions | {
        name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)
    }


def environment(device: torch.device) -> dict[str, Any]:
    machine = {
        "platform": platform.platform(),
        "cpu": cpu_name(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
    return {"versions": library_versions(), "machine": machine}
