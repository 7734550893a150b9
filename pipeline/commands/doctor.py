"""Finding which devices and runtimes work on this machine, by running a little work on each."""

import math
import time
from importlib.util import find_spec
from statistics import median
from typing import Any

import numpy as np
import torch

from pipeline.config.options import checked
from pipeline.data.dataset import Shape, noise_dataset
from pipeline.networks.model import Model
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells import selftest
from pipeline.stages.training import search_trainer
from pipeline.store.environment import library_versions
from pipeline.training.accelerate import SelfChecked
from pipeline.training.compute import Compute, cuda_problem
from pipeline.training.retrain import Retraining
from profiling.errors import RunError
from profiling.runtimes.engines import builder_problem
from profiling.runtimes.litert_runner import has_micro
from profiling.runtimes.registry import probe

BATCH = 16
_TRIAL = {"preset": "smoke", "max_params": "50k", "augment.zoom": True, "augment.outliers": True}


def examine() -> dict[str, Any]:
    """The object that `pipeline doctor --json` prints."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    speeds: dict[str, dict[str, Any]] = {}
    devices = {name: _training_problem(name, speeds) for name in ("cpu", *(gpus or ["cuda"]))}
    no_micro = "It is not installed, so the size of a tensor arena can only be predicted."
    no_ray = "It is not installed. Sweeps on Ray need the `ray` extra."
    tools = {
        "tensorrt-builder": builder_problem(),
        "tflite-micro": None if has_micro() else no_micro,
        "ray": None if find_spec("ray") else no_ray,
    }
    groups = {"devices": devices, "runtimes": probe(), "tools": tools}
    checks: dict[str, Any] = {
        group: {name: {"works": reason is None, "reason": reason} for name, reason in found.items()}
        for group, found in groups.items()
    }
    for name, speed in speeds.items():
        checks["devices"][name] |= speed
    return {**checks, "versions": library_versions()}


def _training_problem(device: str, speeds: dict[str, dict[str, Any]]) -> str | None:
    if device != "cpu" and (problem := cuda_problem(torch.device(device).index or 0)):
        return problem
    try:
        if not (error := selftest.gradient_error(torch.device(device))) <= selftest.TOLERANCE:
            return f"A test gradient is wrong by {error:.2%}. Install the lock file's PyTorch."
        speeds[device] = _real_steps(device)
    except (RuntimeError, RunError) as failure:
        return str(failure).partition("\n")[0]
    return None


def _real_steps(device: str) -> dict[str, Any]:
    """Time each kind of step as a run would take it. On a GPU, that means bf16 and CUDA graphs."""
    setup = Setup.of(first_spec(checked(_TRIAL | {"device": device})))
    settings, dataset = setup.spec, noise_dataset(Shape(10, 32, 32, 3), 64)
    compute = Compute(torch.device(device), settings.compute)
    compute.prepare()
    search = search_trainer(setup, dataset, compute)
    search.penalty.fill_(0.01)
    model = Model.of(setup.expected(setup.design(dataset.shape)), dataset)
    training = Retraining(model, dataset, settings.train, settings.augment, compute, 0)
    training.rate_factor.fill_(1)
    steps = {
        "search α": search.update_alpha,
        "search β": search.update_beta,
        "search weights": search.update_weights,
        "training": training.update,
    }
    batch, step_ms = search.train.fetch(np.arange(BATCH)), {}
    for name, step in steps.items():
        inputs, durations = training.batches.at(0) if name == "training" else batch, []
        for _ in range(4):
            began = time.perf_counter()
            if not math.isfinite(float(step(*inputs))):
                raise RunError(f"The loss of a step of {name} is not finite.")
            durations.append(1000 * (time.perf_counter() - began))
        step_ms[name] = round(median(durations[1:]), 2)
    graphs = all(isinstance(s, SelfChecked) and s.chosen is not s.step for s in steps.values())
    with compute.autocast():
        bf16 = torch.is_autocast_enabled(compute.device.type)
    return {"step_ms": step_ms, "cuda_graphs": graphs, "bf16": bf16}
