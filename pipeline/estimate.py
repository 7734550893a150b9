"""What training will take in memory and time, found by running a little of it on blank images."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.console import say
from pipeline.data.dataset import Dataset, Shape, Split
from pipeline.data.sources import NAMED_SOURCES, load_dataset, peek_shape
from pipeline.planning import given_genotype, planner_for
from pipeline.presets import Values
from pipeline.run_folder import SEARCHED
from pipeline.search import tuned
from pipeline.search.constraint import Size
from pipeline.search.planner import Planner
from pipeline.search.trainer import Search
from pipeline.settings import STOCK, Settings
from pipeline.space.cost import Budget
from pipeline.space.genotype import typical
from pipeline.stages.models import (
    Description,
    build_model,
    describe_cells,
    describe_stock,
    propose_rival,
)
from pipeline.training.compute import Compute, choose_device
from pipeline.training.loop import Trainer
from pipeline.training.retrain import Retraining

OVERHEAD = 1.5
"""Peak memory, as a multiple of what the forward pass keeps for the backward one."""
SHARE_OF_MEMORY = 0.6
TIMED_STEPS = 3
_TRIAL_BATCH = 2


def fit_batch_sizes(settings: Settings, given: Values, shape: Shape, memory_bytes: int) -> Settings:
    """Halve each batch size that the user did not give, until its stage fits in memory."""
    if settings.preset == "paper":
        return settings
    needs = _bytes_an_image(settings, _blank(shape, _TRIAL_BATCH))
    for section in ("search", "train"):
        recipe = getattr(settings, section)
        need = max(
            (n for task, n in needs.items() if (task == "search") == (section == "search")),
            default=0,
        )
        size = recipe.batch_size
        while size >= 4 and size * need > SHARE_OF_MEMORY * memory_bytes:
            size //= 2
        if size != recipe.batch_size and f"{section}.batch_size" not in given:
            say(f"{section}.batch_size is {size}, not {recipe.batch_size}, to fit in memory.")
            settings = replace(settings, **{section: replace(recipe, batch_size=size)})
    return settings


def memory_of(device: torch.device) -> int:
    """All of it, not what is free, so that one machine always chooses the same batch size."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    if not hasattr(os, "sysconf"):
        return 2**62  # Windows: the presets' sizes stand.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def estimate_stages(settings: Settings, given: Values) -> dict[str, dict[str, Any]]:
    """For the search and each model to train. A typical genotype stands in for the one found."""
    compute = Compute(choose_device(settings.device), settings.compute)
    compute.prepare()
    shape = peek_shape(settings.data, settings.image_size)
    named = NAMED_SOURCES.get(settings.data)
    count = (
        named.training_images
        if named
        else len(load_dataset(settings.data, settings.image_size).train)
    )
    settings = fit_batch_sizes(settings, given, shape, memory_of(compute.device))
    dataset = _blank(shape, count)
    estimates = {}
    for task, need in _bytes_an_image(settings, dataset).items():
        trainer: Trainer
        if task == "search":
            trainer = search = _search(settings, dataset, compute)
            search.first_alpha_step, batch_size = 0, settings.search.batch_size
        else:
            model = build_model(dict(_models(settings, shape))[task], dataset)
            recipe, batch_size = replace(settings.train, validations=1), settings.train.batch_size
            trainer = Retraining(model, dataset, recipe, settings.augment, compute, settings.seed)
        estimates[task] = {
            "steps": trainer.total_steps,
            "batch_size": batch_size,
            "seconds": round(trainer.total_steps * _seconds_a_step(trainer), 1),
            "memory_bytes": round(need * batch_size),
        }
    return estimates


def _seconds_a_step(trainer: Trainer) -> float:
    durations = []
    for _ in range(1 + TIMED_STEPS):
        began = time.perf_counter()
        trainer.step(0)
        trainer.losses[0].cpu()  # Waits for a GPU.
        durations.append(time.perf_counter() - began)
    return median(durations[1:])


def _blank(shape: Shape, count: int) -> Dataset:
    size = max(count, shape.classes), shape.image_size, shape.image_size, shape.channels
    split = Split(np.broadcast_to(np.uint8(0), size), np.arange(size[0]) % shape.classes)
    few = Split(split.images[:2], split.labels[:2])
    halves = (0.5,) * shape.channels
    return Dataset(tuple(map(str, range(shape.classes))), split, few, few, halves, halves, "")


def _planner(settings: Settings, shape: Shape) -> Planner:
    return planner_for(settings, shape).able_to_hold(given_genotype(settings))


def _search(settings: Settings, dataset: Dataset, compute: Compute) -> Search:
    plan = _planner(settings, dataset.shape).first_plan()
    return Search(settings, dataset, plan, lambda _: Size(0, 0.0), compute)


def _models(settings: Settings, shape: Shape) -> Iterator[tuple[str, Description]]:
    planner = _planner(settings, shape)
    genotype = given_genotype(settings) or typical(planner.space)
    plan = planner.plan_for(genotype) if settings.genotype else planner.first_plan()
    yield SEARCHED, describe_cells(genotype, plan)
    budget = (
        settings.budget if settings.budget.limits else Budget(planner.cost(genotype, plan).params)
    )
    for name in settings.baselines:
        if name in STOCK and settings.train.trains_stock(name):
            yield name, describe_stock(name)
        elif name not in STOCK and (proposal := propose_rival(name, settings, shape, budget)):
            yield name, proposal[0]


def _bytes_an_image(settings: Settings, dataset: Dataset) -> dict[str, float]:
    shape = dataset.shape
    images = torch.zeros(_TRIAL_BATCH, shape.channels, shape.image_size, shape.image_size)
    needs = {}
    if not settings.genotype and settings.method != "random":
        search = _search(settings, dataset, Compute(torch.device("cpu"), settings.compute))
        mixes = search.architecture.mixes()
        needs["search"] = _kept_bytes(partial(tuned.forward, search.supernet, images, mixes, False))
    for name, description in _models(settings, shape):
        needs[name] = _kept_bytes(partial(build_model(description, dataset), images))
    return {task: OVERHEAD * kept / _TRIAL_BATCH for task, kept in needs.items()}


def _kept_bytes(forward: Callable[[], Tensor]) -> int:
    """The size of the activations that `forward` keeps for its gradient."""
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
