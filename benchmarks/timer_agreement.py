"""Compare the project's latency with an independent timing of the same ONNX files.

    python benchmarks/timer_agreement.py RUN/bundle/*.onnx

The other timing shares no code with `profiling`: a plain session, and `timeit` over blocks of
calls. The two alternate, so that both see the same machine. Exits 1 if they differ by over 10%.
"""

import argparse
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np

from profiling.benchmark import measure

TOLERANCE = 0.10


def independent_mean_ms(path: Path, seconds: float) -> float:
    import onnxruntime  # After `profiling`, which switches its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    image = session.get_inputs()[0]
    feed = {image.name: np.random.default_rng(1).random((1, *image.shape[1:]), np.float32)}
    timer = timeit.Timer(lambda: session.run(None, feed))
    calls, took = timer.autorange()
    calls = max(10, round(calls * seconds / took))
    return 1000 * timer.timeit(calls) / calls


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the timer against timeit.")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each model and repeat")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    pairs: dict[Path, list[tuple[float, float]]] = {path: [] for path in arguments.models}
    for _ in range(arguments.repeats):
        measured = measure(list(pairs), ["onnxruntime-cpu"], arguments.seconds)
        if measured["failures"]:
            sys.exit(measured["failures"][0]["reason"])
        for path, row in zip(pairs, measured["rows"], strict=True):
            pairs[path].append(
                (row["latency_mean_ms"], independent_mean_ms(path, arguments.seconds))
            )

    print(f"{measured['target']}, one thread; medians of {arguments.repeats} mean latencies")
    differences = []
    for path, timings in pairs.items():
        ours, theirs = map(statistics.median, zip(*timings, strict=True))
        differences.append(ours / theirs - 1)
        print(f"{path}: ours {ours:.3f} ms, timeit {theirs:.3f} ms, {differences[-1]:+.1%}")
    return int(max(map(abs, differences)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
