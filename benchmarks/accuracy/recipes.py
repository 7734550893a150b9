"""Train one network with several recipes, and print its validation accuracy for each seed."""

import argparse
from dataclasses import replace
from statistics import mean

from pipeline.config.options import checked
from pipeline.data.dataset import Split
from pipeline.data.load import load_dataset
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import load_genotype, typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.runs.resolving import first_spec
from pipeline.training.compute import Compute, choose_device
from pipeline.training.retrain import Retraining

NETWORKS = {
    "darts": Stack(load_genotype("darts-v2"), Plan(3, 16, 2)),
    "edge": Stack(typical(EDGE), Plan(3, 16, 2, 256, pooled_stem=True)),
}


def validation_accuracy(candidate, dataset, settings, seed):
    compute = Compute(choose_device("auto"), settings.compute)
    compute.prepare()
    compute.seed(seed)
    model = Model.of(candidate, dataset)
    trainer = Retraining(model, dataset, settings.train, settings.augment, compute, seed)
    for step in range(trainer.total_steps):
        trainer.step(step)
    return 100 * trainer.metrics()["val_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("recipes", nargs="+", help="settings, such as preset=paper,augment.crop=0")
    parser.add_argument("--network", choices=NETWORKS, default="darts")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--images", type=int, help="train on only this many, for more epochs")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.data)
    part = slice(arguments.images)
    dataset = replace(dataset, train=Split(dataset.train.images[part], dataset.train.labels[part]))
    fixed = {"preset": "quick", "max_params": "10M", "train.steps": arguments.steps}
    fixed |= {"train.batch_size": 64, "train.validations": 1}
    for recipe in arguments.recipes:
        settings = first_spec(checked(fixed | dict(item.split("=") for item in recipe.split(","))))
        network = NETWORKS[arguments.network]
        scores = [
            validation_accuracy(network, dataset, settings, s) for s in range(arguments.seeds)
        ]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{recipe}: {each}; mean {mean(scores):.1f}", flush=True)


if __name__ == "__main__":
    main()
