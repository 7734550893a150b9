"""What the step benchmarks share: random data, timing in turns, and peak memory."""

import argparse
import json
import multiprocessing
import resource
import time
from statistics import median

import numpy as np
import torch

from pipeline.data.dataset import Dataset, Split
from pipeline.training.compute import choose_device
from profiling.machine import cpu_name


def random_dataset(count=2048, size=(32, 32)):
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (count, *size, 3), dtype=np.uint8)
    split = Split(images, generator.integers(0, 10, count))
    return Dataset(tuple("0123456789"), split, split, split, (0.5,) * 3, (0.25,) * 3)


def parse_arguments(description, gpu_batch_size, add=lambda parser: None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, help=f"default: 16, or {gpu_batch_size} on a GPU")
    parser.add_argument("--rounds", type=int, help="default: 3, or 20 on a GPU")
    parser.add_argument("--json", action="store_true")
    add(parser)
    arguments = parser.parse_args()
    arguments.device = choose_device(arguments.device)
    on_gpu = arguments.device.type == "cuda"
    arguments.batch_size = arguments.batch_size or (gpu_batch_size if on_gpu else 16)
    arguments.rounds = arguments.rounds or (20 if on_gpu else 3)
    return arguments


def _serve(make_step, arguments, pipe):
    on_gpu = arguments.device.type == "cuda"

    def peak_bytes():
        if on_gpu:
            return torch.cuda.max_memory_reserved(arguments.device)
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    if on_gpu:
        torch.cuda.set_device(arguments.device)
        torch.backends.cudnn.benchmark = True
    step = make_step(arguments)
    before = 0 if on_gpu else peak_bytes()
    while (index := pipe.recv()) is not None:
        began = time.perf_counter()
        step(index)
        if on_gpu:
            torch.cuda.synchronize()
        pipe.send((time.perf_counter() - began, peak_bytes() - before))


def compare(paths, arguments):
    """Time each path's step in turns. Each has a process of its own, so its memory is its own.

    On a CPU, memory is what stepping adds to the process's peak, beyond libraries and weights.
    """
    spawn, pipes = multiprocessing.get_context("spawn"), {}
    for name, make_step in paths.items():
        pipes[name], far_end = spawn.Pipe()
        spawn.Process(target=_serve, args=(make_step, arguments, far_end), daemon=True).start()
        far_end.close()
    samples = {name: [] for name in paths}
    for index in range(1 + arguments.rounds):
        for name, pipe in pipes.items():
            pipe.send(index)
            samples[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(None)

    figures = {}
    for name, (first, *timed) in samples.items():
        seconds = [duration for duration, _ in timed]
        figures[name] = {
            "median_seconds": median(seconds),
            "min_seconds": min(seconds),
            "max_seconds": max(seconds),
            "first_seconds": first[0],
            "peak_memory_bytes": timed[-1][1],
        }
    on_gpu = arguments.device.type == "cuda"
    tuned = figures["tuned"]
    result = {
        "hardware": torch.cuda.get_device_name(arguments.device) if on_gpu else cpu_name(),
        "threads": torch.get_num_threads(),
        "batch_size": arguments.batch_size,
        "paths": figures,
        "memory_ratio": tuned["peak_memory_bytes"] / figures["plain"]["peak_memory_bytes"],
    }
    for name in figures.keys() - {"tuned"}:
        key = "speedup" if name == "plain" else f"speedup_over_{name}"
        result[key] = figures[name]["median_seconds"] / tuned["median_seconds"]
    print(json.dumps(result, indent=1) if arguments.json else _as_text(result))


def _as_text(result):
    lines = ["{hardware}, {threads} threads, batch {batch_size}".format_map(result)]
    for name, own in result["paths"].items():
        seconds = "{median_seconds:.3f} s ({min_seconds:.3f} to {max_seconds:.3f})".format_map(own)
        lines.append(
            f"{name}: {seconds}, first step {own['first_seconds']:.1f} s, "
            f"{own['peak_memory_bytes'] / 1e9:.2f} GB"
        )
    ratios = (key for key in result if key.startswith(("speedup", "memory")))
    return "\n".join([*lines, *(f"{key}: {result[key]:.2f}" for key in ratios)])
