"""Compare the project's latency with an independent timing of the same ONNX files.

    python benchmarks/timer_agreement.py RUN/bundle/*.onnx

The other timing shares no code with `profiling`: a plain session for each model in turn, and
`timeit`. A shared machine's speed can change by half within seconds, so the two alternate in many
short pairs, on one core, and the result is the median of the pairs' ratios. Exits 1 past 10%.
"""

import argparse
import os
import statistics
import sys
import timeit
from collections import defaultdict
from pathlib import Path

import numpy as np

from profiling.timing.benchmark import measure

TOLERANCE = 0.10


def independent_timer(path: Path) -> timeit.Timer:
    import onnxruntime  # After `profiling`, which switches its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    image = session.get_inputs()[0]
    feed = {image.name: np.random.default_rng(1).random((1, *image.shape[1:]), np.float32)}
    return timeit.Timer(lambda: session.run(None, feed))


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the timer against timeit.")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each model and pair")
    parser.add_argument("--pairs", type=int, default=25)
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    timers = {path: independent_timer(path) for path in arguments.models}
    pairs = defaultdict(list)
    for _ in range(arguments.pairs):
        measured = measure(list(timers), ["onnxruntime-cpu"], arguments.seconds)
        if measured["failures"]:
            sys.exit(measured["failures"][0]["reason"])
        for (path, timer), row in zip(timers.items(), measured["rows"], strict=True):
            timer.timeit(3)
            milliseconds = 1000 * np.array(timer.repeat(row["calls"], number=1))
            pairs[path, "p50"].append((row["latency_p50_ms"], np.median(milliseconds)))
            pairs[path, "mean"].append((row["latency_mean_ms"], milliseconds.mean()))

    print(f"{measured['target']}, one thread; medians of {arguments.pairs} pairs")
    differences = []
    for (path, figure), timings in pairs.items():
        ours, theirs = np.median(timings, axis=0)
        differences.append(statistics.median(a / b for a, b in timings) - 1)
        print(
            f"{path} {figure}: ours {ours:.3f} ms, timeit {theirs:.3f} ms, {differences[-1]:+.1%}"
        )
    return int(max(map(abs, differences)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
