"""Time one retraining step of the paper's 2.0M network, 20 cells x 36 channels."""

import torch
from steps import compare, parse_arguments, random_dataset
from torch.nn import functional

from pipeline.networks.cells.genotype import load_genotype
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.networks.modules import Convolution
from pipeline.runs.resolving import first_spec
from pipeline.training.compute import Compute
from pipeline.training.retrain import Retraining

GENOTYPE = "mc-darts-2.0M"


def network(dataset):
    return Model.of(Stack(load_genotype(GENOTYPE), Plan(20, 36)), dataset)


def tuned(arguments):
    given = {"preset": "paper", "genotype": GENOTYPE, "train.validations": 1}
    settings = first_spec(given | {"train.batch_size": arguments.batch_size})
    compute, dataset = Compute(arguments.device, settings.compute), random_dataset()
    compute.prepare()
    return Retraining(network(dataset), dataset, settings.train, settings.augment, compute, 0).step


def plain(arguments):
    body = network(random_dataset()).body.to(arguments.device)
    for module in body.modules():
        if isinstance(module, Convolution):
            module.plain = True
    images = torch.randn(arguments.batch_size, 3, 32, 32, device=arguments.device)
    labels = torch.randint(10, (arguments.batch_size,), device=arguments.device)
    drop_path = torch.tensor(0.1, device=arguments.device)
    sgd = torch.optim.SGD(body.parameters(), 0.025, momentum=0.9, weight_decay=3e-4)

    def step(_):
        sgd.zero_grad()
        functional.cross_entropy(body.forward_intermediate(images, drop_path)[0], labels).backward()
        torch.nn.utils.clip_grad_norm_(body.parameters(), 5)
        sgd.step()

    return step


if __name__ == "__main__":
    compare({"tuned": tuned, "plain": plain}, parse_arguments(__doc__, 96))
