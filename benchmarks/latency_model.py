"""Compare predicted with measured latency, on random networks that calibration never saw.

Some of the calibration's own blocks are timed again in the networks' rounds. They show how far the
machine's speed has moved since, which no prediction can know.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from exporters.blocks import calibration_blocks
from pipeline.data.load import load_dataset
from pipeline.networks.cells.genotype import CELL_SPACES
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.runs.measuring import untrained_model, write_source
from pipeline.search.cells.decoder import strongest
from pipeline.targets.latency import LatencyModel
from profiling.images import ImageSize
from profiling.timing.benchmark import measure
from profiling.timing.calibration import block_name, calibrate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator = np.random.default_rng(arguments.seed)
    dataset = load_dataset("demo", ImageSize(32, 32))
    with tempfile.TemporaryDirectory() as folder:
        networks, paths = [], []
        for index in range(arguments.networks):
            space = list(CELL_SPACES.values())[index % len(CELL_SPACES)]
            scores = generator.normal(size=(2, len(space.edges), len(space.operations)))
            choices = range(3, 7), (8, 16, 24, 32, 48), (1, 2)
            plan = Plan(*(int(generator.choice(values)) for values in choices))
            networks.append(Stack(strongest(space, scores), plan))
            model = untrained_model(networks[-1], dataset)
            paths.append(write_source(model, dataset, Path(folder, str(index))))
        blocks = calibration_blocks()
        calibration = calibrate(blocks)
        probes = [name for name in blocks if name.endswith(block_name("", 32, 16))]
        for name in probes:
            paths.append(Path(folder, f"{name}.onnx"))
            paths[-1].write_bytes(blocks[name])
        rows = measure(paths, ["onnxruntime-cpu"], seconds=0.5)["rows"]
    timings, again = np.split([row["latency_p50_ms"] for row in rows], [len(networks)])
    drift = np.median(again / [calibration["block_ms"][name] for name in probes])
    predict = LatencyModel(calibration)
    table = pd.DataFrame(
        {
            "space": stack.genotype.space.name,
            **vars(stack.plan),
            "predicted_ms": sum(predict(*block) for block in stack.blocks(dataset.shape)),
            "measured_ms": timing,
        }
        for stack, timing in zip(networks, timings, strict=True)
    )
    table["error"] = table["predicted_ms"] / table["measured_ms"] - 1
    print(table.sort_values(["space", "channels"]).round(3).to_string(index=False))
    correlation = table["predicted_ms"].rank().corr(table["measured_ms"].rank())
    print(f"Median error {table['error'].abs().median():.1%}, rank correlation {correlation:.3f}")
    steady = ((table["error"] + 1) * drift - 1).abs().median()
    print(
        f"The blocks' own time moved by {drift - 1:+.1%}. Without that, the error is {steady:.1%}"
    )


if __name__ == "__main__":
    main()
