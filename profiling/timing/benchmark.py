"""Time models at batch 1 on each runtime, and build the content of a measurements file."""

import math
import os
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from time import perf_counter
from typing import Any

from profiling.child import in_child
from profiling.errors import InputError, RunError
from profiling.files import sha256
from profiling.machine import cpu_name, describe_machine, peak_memory_bytes
from profiling.runtimes.cuda_driver import gpu_name, gpu_problem
from profiling.runtimes.registry import RUNTIMES, find_runtime
from profiling.runtimes.runner import noise
from profiling.timing import timer
from profiling.timing.measurements import FORMAT

Outcome = dict[str, Any]
"""An outcome holds the figures for one model on one runtime, or the `reason` why there are none."""


def measure(
    paths: Sequence[Path],
    runtimes: Sequence[str],
    seconds: float,
    threads: int = 1,
    device_name: str | None = None,
    *,
    memory: bool = False,
) -> dict[str, Any]:
    """Time each file for `seconds` on each runtime that can run it.

    A model that fails is listed in `failures`. A row's `file` is relative to the folder that all of
    `paths` share. With `memory`, each model also runs alone in a new process, whose peak resident
    memory is recorded.
    """
    _check_request(paths, runtimes, seconds, threads)
    names = _short_names(paths)
    models = [
        {"file": name, "sha256": sha256(path)} for name, path in zip(names, paths, strict=True)
    ]
    conditions: dict[str, Any] = {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **describe_machine(),
        "batch": 1,
        "threads": threads,
        "seconds": seconds,
        "warm_up_seconds": timer.warm_up_seconds(seconds),
        "rounds": timer.round_count(seconds),
        "runtimes": {},
    }
    rows, failures = [], []
    for runtime in dict.fromkeys(runtimes):
        own = [index for index, path in enumerate(paths) if RUNTIMES[runtime].takes(path)]
        outcomes = _measure_runtime([paths[i] for i in own], runtime, seconds, threads, memory)
        for model, outcome in zip((models[i] for i in own), outcomes, strict=True):
            if "reason" in outcome:
                failures.append({**model, "runtime": runtime, **outcome})
            else:
                conditions["runtimes"][runtime] = outcome.pop("conditions")
                rows.append({**model, "runtime": runtime, **outcome})
    return {
        "format": FORMAT,
        "target": device_name or cpu_name(),
        "conditions": conditions,
        "rows": rows,
        "failures": failures,
    }


def _check_request(
    paths: Sequence[Path], runtimes: Sequence[str], seconds: float, threads: int
) -> None:
    if not 0 < seconds < math.inf:
        raise InputError(f"The seconds to time a model for must be above 0, not {seconds}.")
    if threads < 1:
        raise InputError(f"The number of threads must be 1 or more, not {threads}.")
    for runtime in runtimes:
        find_runtime(runtime)
    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Name an exported model.")


def _short_names(paths: Sequence[Path]) -> list[str]:
    if not paths:
        return []
    located = [path.parent.resolve() / path.name for path in paths]
    shared = os.path.commonpath([path.parent for path in located])
    return [path.relative_to(shared).as_posix() for path in located]


def _measure_runtime(
    paths: Sequence[Path], runtime: str, seconds: float, threads: int, memory: bool
) -> list[Outcome]:
    if RUNTIMES[runtime].on_gpu and (problem := gpu_problem()):
        return [{"reason": problem} for _ in paths]
    outcomes: dict[int, Outcome] = {}
    files: dict[int, str] = {}
    for index, path in enumerate(paths):
        try:
            files[index] = str(RUNTIMES[runtime].prepare(path))
        except (RunError, OSError) as error:
            outcomes[index] = {"reason": str(error)}
    timed = _time_surviving_crashes(list(files.values()), runtime, seconds, threads)
    for (index, file), outcome in zip(files.items(), timed, strict=True):
        if "reason" not in outcome:
            outcome["peak_memory_bytes"] = _memory_alone(file, runtime, threads) if memory else None
        outcomes[index] = outcome
    return [outcomes[index] for index in range(len(paths))]


def _time_surviving_crashes(
    files: list[str], runtime: str, seconds: float, threads: int
) -> list[Outcome]:
    try:
        return in_child(_time_together, files, runtime, seconds, threads) if files else []
    except RunError as error:
        if len(files) == 1:
            return [{"reason": str(error)}]
    # Either one model crashed the runtime, or together they ran out of memory. So time each alone.
    return [_time_surviving_crashes([file], runtime, seconds, threads)[0] for file in files]


def _time_together(files: list[str], runtime: str, seconds: float, threads: int) -> list[Outcome]:
    """Time the models in turns.

    All stay loaded, since loading a large one takes many turns' time.
    """
    library = RUNTIMES[runtime].library()
    outcomes: list[Outcome] = []
    calls = []
    for file in files:
        try:
            call, load_ms = _load(file, runtime, threads)
        except RunError as error:
            outcomes.append({"reason": str(error)})
        else:
            outcomes.append({"load_ms": load_ms})
            calls.append(call)
    hardware = gpu_name() if RUNTIMES[runtime].on_gpu else cpu_name()
    conditions = {
        "library": library.__name__,
        "version": library.__version__,
        "interleaved": len(calls) > 1,
    }
    loaded = [outcome for outcome in outcomes if "reason" not in outcome]
    for outcome, durations in zip(loaded, timer.time_calls(calls, seconds), strict=True):
        outcome.update(timer.summarize(durations), hardware=hardware, conditions=conditions)
    return outcomes


def _load(file: str, runtime: str, threads: int) -> tuple[Callable[[], object], float]:
    start = perf_counter()
    runner = RUNTIMES[runtime].load(Path(file), threads)
    load_ms = (perf_counter() - start) * 1000
    image = noise(1, runner.image_shape)
    # Run it once, so that a model which loads but cannot run fails before the timing starts.
    runner.run(image)
    return runner.bind(image), load_ms


def _memory_alone(file: str, runtime: str, threads: int) -> int | None:
    try:
        return in_child(_peak_memory, file, runtime, threads)
    except RunError:
        return None  # The latency is still valid without a figure for memory.


def _peak_memory(file: str, runtime: str, threads: int) -> int | None:
    call, _ = _load(file, runtime, threads)
    call()
    return peak_memory_bytes()
