"""Time one fine-tuning step of a cut of EfficientNet-Lite0, with augmentation, beside a plain loop.

Both train the same layers, with the same kinds of change to each image. Weights are random.
"""

import timm
import torch
from steps import compare, parse_arguments, random_dataset
from torch import nn
from torchvision.transforms import v2

from pipeline.config.amounts import parse_image_size
from pipeline.data.augment import camera
from pipeline.networks.model import Model, count_params
from pipeline.networks.pretrained.source import Source
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.runs.resolving import first_spec
from pipeline.training.compute import Compute
from pipeline.training.retrain import Retraining

NAME = "tf_efficientnet_lite0"
BLOCKS = 7
"""Whole ones. The network ends on the widened features of the next."""


def our_model(dataset):
    backbone = Source(NAME, None).backbone
    return Model.of(Subnet(backbone, backbone.whole[: BLOCKS + 2]), dataset)


def tuned(arguments, compiles=False):
    given = {"preset": "quick", "pretrained": NAME, "max_params": 10**6, "augment.outliers": False}
    settings = first_spec(given | {"train.batch_size": arguments.batch_size})
    compute, dataset = (
        Compute(arguments.device, settings.compute),
        random_dataset(256, arguments.size),
    )
    compute.prepare()
    model = our_model(dataset)
    stride = 0 if arguments.all_layers else settings.train.frozen_stride
    model.body.freeze(Source(NAME, None).backbone.blocks_reading(stride))
    if compiles:
        model.body.compile()
    return Retraining(model, dataset, settings.train, settings.augment, compute, 0, True).step


def compiled(arguments):
    return tuned(arguments, compiles=True)


def plain(arguments):
    dataset, source = random_dataset(256, arguments.size), timm.create_model(NAME)
    *blocks, last = [block for stage in source.blocks for block in stage][: BLOCKS + 1]
    ending = last.conv_pw, last.bn1, last.conv_dw, last.bn2, nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model = nn.Sequential(source.conv_stem, source.bn1, *blocks, *ending, nn.Linear(480, 10))
    assert count_params(model) == count_params(our_model(dataset))
    model.to(arguments.device)
    if not arguments.all_layers:
        model[:4].requires_grad_(False).eval()

    def balanced(image):
        return image * camera.WHITE_BALANCE ** (2 * torch.rand(3, 1, 1) - 1)

    changes = [
        v2.RandomResizedCrop(arguments.size, (camera.ZOOM[0] ** 2, 1)),
        v2.RandomRotation(camera.TURN_DEGREES, v2.InterpolationMode.BILINEAR),
        v2.RandomAdjustSharpness(2, p=1),
        v2.ColorJitter(contrast=camera.CONTRAST),
        v2.Lambda(balanced),
        v2.ColorJitter(brightness=camera.EXPOSURE),
        v2.GaussianNoise(sigma=camera.NOISE),
    ]
    transform = v2.Compose(
        [
            *(v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)),
            *(v2.RandomApply([change], camera.SHARE_CHANGED) for change in changes),
            v2.RandomAdjustSharpness(2, camera.SHARE_ALIASED),
            v2.Normalize(dataset.mean, dataset.std),
        ]
    )
    images = torch.tensor(dataset.train.images).permute(0, 3, 1, 2).contiguous()
    labels = torch.tensor(dataset.train.labels, device=arguments.device)
    adam = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.003)

    def step(_):
        rows = torch.randint(len(images), (arguments.batch_size,))
        logits = model(torch.stack([transform(images[row]) for row in rows]).to(arguments.device))
        adam.zero_grad()
        nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
        adam.step()

    return step


def add_options(parser):
    parser.add_argument("--size", type=parse_image_size, default="128x96")
    parser.add_argument("--all-layers", action="store_true", help="freeze none")
    parser.add_argument("--compile", action="store_true", help="add our step under torch.compile")


if __name__ == "__main__":
    options = parse_arguments(__doc__, 64, add_options)
    more = {"compiled": compiled} if options.compile else {}
    compare({"tuned": tuned, "plain": plain} | more, options)
