"""Decode a search that has collapsed to skips under several floors on convolutions, and train."""

import argparse

import numpy as np
from recipes import validation_accuracy

from pipeline.config.options import checked
from pipeline.data.load import load_dataset
from pipeline.networks.cells.darts import DARTS
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells.families import Decoded
from pipeline.search.cells.planner import Planner
from pipeline.targets.fitting import fit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("shares", type=float, nargs="+", help="values of search.convolution_share")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.data)
    given = {"preset": "quick", "space": "darts", "max_params": "100k"}
    settings = first_spec(checked(given | {"train.steps": arguments.steps, "train.validations": 1}))
    space, spec = DARTS, Setup.of(settings).design(dataset.shape)
    scores = np.random.default_rng(0).normal(size=(2, len(space.edges), len(space.operations)))
    scores[0, :, list(space.operations).index("skip_connect")] += 10
    for share in arguments.shares:
        stack = fit(Decoded(Planner(space), scores, share), spec)
        accuracy = validation_accuracy(stack, dataset, settings, seed=0)
        convolutions = sum(name in space.convolutions for name, _ in stack.genotype.normal)
        plan, cost = stack.plan, spec.cost(stack)
        print(f"{share}: {convolutions} convolutions, {plan}, {cost}: {accuracy:.1f}", flush=True)


if __name__ == "__main__":
    main()
