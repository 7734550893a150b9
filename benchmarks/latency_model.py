"""Compare predicted with measured latency, on random networks that no calibration times.

A few of the calibration's own networks are timed again beside the random ones. They show how far
the machine's speed has changed since it was calibrated, which no prediction can know.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from arena import random_networks

from pipeline.config.kinds import SOURCES
from pipeline.data.dataset import noise_dataset
from pipeline.layers import split_live
from pipeline.planning.measuring import untrained_model, write_source
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.targets.latency.model import LinearLatencyModel
from pipeline.targets.latency.networks import calibration_files, in_fp32, in_litert
from pipeline.targets.target import Export
from profiling.timing.benchmark import measure
from profiling.timing.calibration import calibrate

ENCODERS = {"onnxruntime-cpu": in_fp32, "litert": in_litert}
PROBES = 5


def file_of(target, network, shape, folder):
    dataset = noise_dataset(shape, 16)
    source = write_source(untrained_model(network, dataset), dataset, folder)
    file = target.files[target.timed_file]
    file.write(Export(source, dataset, False, True), folder / file.name)
    return folder / file.name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runtime", choices=ENCODERS, default="onnxruntime-cpu")
    arguments = parser.parse_args()
    runtime = arguments.runtime
    target = Setup.of(first_spec({"preset": "quick", "max_params": 1, "runtime": runtime})).target
    networks = list(random_networks(arguments.networks, arguments.seed, SOURCES))
    files = calibration_files(ENCODERS[runtime])
    with tempfile.TemporaryDirectory() as folder:
        paths = [file_of(target, *each, Path(folder, str(i))) for i, each in enumerate(networks)]
        for name in list(files)[:PROBES]:
            paths.append(Path(folder, name))
            paths[-1].write_bytes(files[name])
        timed = calibrate(files, runtime)["networks"]
        rows = measure(paths, [runtime], seconds=0.25)["rows"]
    timings, again = np.split([row["latency_p50_ms"] for row in rows], [len(networks)])
    drift = np.median(again / [each["ms"] for each in timed[:PROBES]])
    predict = LinearLatencyModel(timed)
    table = pd.DataFrame(
        {
            "network": f"{type(network).__name__} of {network} on {shape.size}",
            "predicted_ms": sum(
                predict(split_live(x)[1], size) for x, size in network.blocks(shape)
            ),
            "measured_ms": timing,
        }
        for (network, shape), timing in zip(networks, timings, strict=True)
    )
    table["error"] = table["predicted_ms"] / table["measured_ms"] - 1
    print(table.sort_values("network").round(3).to_string(index=False))
    correlation = table["predicted_ms"].rank().corr(table["measured_ms"].rank())
    print(f"Median error {table['error'].abs().median():.1%}, rank correlation {correlation:.3f}")
    steady = ((table["error"] + 1) * drift - 1).abs().median()
    print(f"The machine's speed moved by {drift - 1:+.1%}. Without that, the error is {steady:.1%}")


if __name__ == "__main__":
    main()
