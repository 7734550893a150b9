"""Compare the predicted tensor arena and file size with real TFLM's, on random networks."""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from pipeline.config.kinds import SOURCES
from pipeline.config.options import checked
from pipeline.data.dataset import Shape, noise_dataset
from pipeline.networks.baselines.resnet import ResNet
from pipeline.networks.baselines.shufflenet import ShuffleNet
from pipeline.networks.cells.genotype import CELL_SPACES
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.pretrained.source import Source
from pipeline.planning.measuring import measured
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells.decoder import strongest
from pipeline.search.subnets.choices import Choices


def random_networks(count, seed, pretrained):
    """Of each family in turn, with the shape of their data."""
    generator = np.random.default_rng(seed)

    def pick(*values):
        return values[generator.integers(len(values))]

    def cells(space):
        scores = generator.normal(size=(2, len(space.edges), len(space.operations)))
        plan = Plan(pick(3, 4, 5), pick(8, 16, 24), pick(1, 2, 4), pick(0, 96), space.pools_in_stem)
        return Stack(strongest(space, scores), plan)

    def rival(kind):
        width, depths = pick(16, 32), (pick(0, 1), pick(1, 2), pick(1, 2))
        return kind(depths, (width, 2 * width, 4 * width), pick(1, 2, 4), True, pick(False, True))

    def subnet():
        backbone = Source(pick(*pretrained), None).backbone
        choices = Choices(pick(backbone, backbone.repadded))
        columns = [
            pick(*np.flatnonzero(row)) for row in choices.allowed[: pick(*choices.endings[:9])]
        ]
        return choices.subnet([*columns, pick(4, 8, 12)])

    makers = [
        *(partial(cells, s) for s in CELL_SPACES.values()),
        partial(rival, ResNet),
        partial(rival, ShuffleNet),
        subnet,
        subnet,
    ]
    for index in range(count):
        size = pick((32, 32), (48, 64), (64, 64), (45, 45), (72, 96))
        yield makers[index % len(makers)](), Shape(pick(2, 5, 20), *size, pick(1, 3, 3))


def compared(networks):
    given = {"preset": "quick", "runtime": "litert-micro", "max_ram": "1GB", "max_size": "1GB"}
    target = Setup.of(first_spec(checked(given))).target
    for network, shape in networks:
        real = measured(target, noise_dataset(shape, 16), network)
        predicted = target.predict(network.blocks(shape))
        yield {
            "network": f"{type(network).__name__} on {shape.size}",
            "arena": real.ram_bytes,
            "arena_error": predicted.ram_bytes / real.ram_bytes - 1,
            "file_error": predicted.file_bytes / real.file_bytes - 1,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrained", nargs="+", default=SOURCES, help="not downloaded")
    arguments = parser.parse_args()
    networks = random_networks(arguments.networks, arguments.seed, arguments.pretrained)
    table = pd.DataFrame(compared(networks))
    print(table.round(3).to_string(index=False))
    print(table[["arena_error", "file_error"]].abs().agg(["median", "max"]).round(3))


if __name__ == "__main__":
    main()
