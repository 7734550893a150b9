"""Time one whole search step (α, then weights) of the paper's supernet, 8 cells x 16 channels.

For --nni, put NNI in a folder of its own, since its pins clash with this project's:

    pip install --target DIR nni==3.0 lightning-utilities
    pip install --target DIR --no-deps pytorch-lightning torchmetrics
    export PYTHONPATH=DIR
"""

import torch
from steps import compare, parse_arguments, random_dataset
from torch.nn import functional

from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.skeleton import Plan
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells.architecture import Architecture
from pipeline.search.cells.mixed import MixedNetwork
from pipeline.stages.training import search_trainer
from pipeline.training.compute import Compute


def tuned(arguments):
    """The step that a run takes, with its batching, augmentation and size check."""
    given = {"preset": "paper", "method": arguments.method, "search.alpha_warmup": 0.0}
    settings = first_spec(given | {"search.batch_size": arguments.batch_size})
    compute = Compute(arguments.device, settings.compute)
    compute.prepare()
    return search_trainer(Setup.of(settings), random_dataset(), compute).step


def textbook_step(forward, weights, alphas, arguments):
    images = torch.randn(arguments.batch_size, 3, 32, 32, device=arguments.device)
    labels = torch.randint(10, (arguments.batch_size,), device=arguments.device)
    sgd = torch.optim.SGD(weights, 0.025, momentum=0.9, weight_decay=3e-4)
    adam = torch.optim.Adam(alphas, 3e-4, betas=(0.5, 0.999), weight_decay=1e-3)

    def step(_):
        adam.zero_grad()
        functional.cross_entropy(forward(images), labels).backward()
        adam.step()
        sgd.zero_grad()
        functional.cross_entropy(forward(images), labels).backward()
        torch.nn.utils.clip_grad_norm_(weights, 5)
        sgd.step()

    return step


def plain(arguments):
    partial_channels = arguments.method == "pc-darts"
    supernet = MixedNetwork(DARTS, Plan(8, 16), random_dataset().shape, partial_channels)
    supernet.to(arguments.device)
    architecture = Architecture(DARTS, partial_channels, arguments.device)

    def forward(images):
        return supernet(images, architecture.mixes())

    return textbook_step(forward, list(supernet.parameters()), architecture.parameters, arguments)


def nni(arguments):
    from nni.nas.hub.pytorch import DARTS as NniSpace
    from nni.nas.strategy import DARTS as NniStrategy

    space = NniSpace(width=16, num_cells=8, dataset="cifar")
    supernet = NniStrategy().mutate_model(space).to(arguments.device)
    named = dict(supernet.named_parameters())
    alphas = [parameter for name, parameter in named.items() if "_arch_alpha" in name]
    weights = [parameter for name, parameter in named.items() if "_arch_alpha" not in name]
    return textbook_step(supernet, weights, alphas, arguments)


def add_options(parser):
    parser.add_argument("--method", choices=("darts", "pc-darts"), default="darts")
    parser.add_argument("--nni", action="store_true", help="add NNI 3.0's DARTS: see the docs")


if __name__ == "__main__":
    options = parse_arguments(__doc__, 64, add_options)
    compare({"tuned": tuned, "plain": plain} | ({"nni": nni} if options.nni else {}), options)
