"""Fits batch sizes to the memory, by measuring what a forward pass keeps for the backward pass."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from pipeline.budget import Budget
from pipeline.config.schema import SEARCHED, Spec, Values
from pipeline.console import info
from pipeline.data.augment.outliers import SHARE_OF_A_BATCH
from pipeline.data.batches import UNKNOWN_SHARE
from pipeline.data.dataset import Dataset, Shape, noise_dataset
from pipeline.networks.candidate import Candidate
from pipeline.networks.model import Model
from pipeline.planning.catalogue import BASELINES, SPACE_BASELINES, is_scaled
from pipeline.planning.setup import Setup
from pipeline.targets.fitting import fit
from pipeline.training.compute import choose_device
from profiling.machine import memory_limit_bytes

OVERHEAD = 1.5
"""Peak memory, as a multiple of what the forward pass keeps for the backward one."""
SHARE_OF_MEMORY = 0.6
GRAPHED_SEARCH_FACTOR = 2
"""A search has three kinds of step. The CUDA graph of the first keeps a step's memory in a private
pool, while each later kind is checked and warmed up outside that pool. Training has one kind of
step, and gives its memory back before the capture, so it needs no such allowance.
"""
_TRIAL_BATCH = 2


def fit_batch_sizes(
    setup: Setup, spec: Spec, given: Values, shape: Shape, memory_bytes: int
) -> dict[str, int]:
    """Halve each batch size that the user did not give, until its stage fits in memory."""
    lowered: dict[str, int] = {}
    if spec.preset == "paper":
        return lowered
    needs = bytes_an_image(setup, noise_dataset(shape, _TRIAL_BATCH))
    for section in ("search", "train"):
        recipe = getattr(spec, section)
        need = max(
            (n for name, n in needs.items() if (name == "search") == (section == "search")),
            default=0,
        )
        if section == "train":  # Images that belong to no class are added to each batch.
            added = (SHARE_OF_A_BATCH, spec.augment.outliers), (UNKNOWN_SHARE, spec.unknown)
            need *= 1 + sum(share for share, is_on in added if is_on)
        elif spec.compute.cuda_graphs and choose_device(spec.device).type == "cuda":
            need *= GRAPHED_SEARCH_FACTOR
        size = recipe.batch_size
        while size >= 4 and size * need > SHARE_OF_MEMORY * memory_bytes:
            size //= 2
        if size != recipe.batch_size and f"{section}.batch_size" not in given:
            info(f"{section}.batch_size is {size}, not {recipe.batch_size}, to fit in memory.")
            lowered[f"{section}.batch_size"] = size
    return lowered


def memory_of(device: torch.device) -> int:
    """Return the total memory, not the free memory, so that a machine always chooses alike."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    # Windows has no sysconf, so the preset's batch sizes are never reduced there.
    return memory_limit_bytes() if hasattr(os, "sysconf") else 2**62


def models_to_train(setup: Setup, shape: Shape) -> Iterator[tuple[str, Candidate]]:
    design = setup.design(shape)
    yield SEARCHED, (expected := setup.expected(design))
    if not design.budget.limits:
        design = design.limited_to(Budget(design.cost(expected).params))
    for name in setup.spec.baselines:
        if name in SPACE_BASELINES and is_scaled(name):
            yield name, expected
        elif name in BASELINES and BASELINES[name].is_trained(setup.spec.train):
            yield name, fit(BASELINES[name], design)


def bytes_an_image(setup: Setup, dataset: Dataset) -> dict[str, float]:
    shape = dataset.shape
    images = torch.zeros(_TRIAL_BATCH, shape.channels, *shape.size)
    needs = {}
    if setup.searches:
        supernet = setup.space.supernet(setup.design(shape), dataset, torch.device("cpu"))
        passes = (partial(supernet.loss, images, Tensor.sum, kind) for kind in ("weights", "alpha"))
        needs["search"] = max(map(_kept_bytes, passes))
    for name, candidate in models_to_train(setup, shape):
        needs[name] = _kept_bytes(partial(Model.of(candidate, dataset), images))
    return {name: OVERHEAD * kept / _TRIAL_BATCH for name, kept in needs.items()}


def _kept_bytes(forward: Callable[[], Tensor]) -> int:
    """Return the size of the activations that `forward` keeps for the backward pass."""
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
