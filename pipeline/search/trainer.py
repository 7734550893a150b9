"""The search itself: Algorithm 1 of MC-DARTS. With no budget, it is DARTS or PC-DARTS."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.batches import Augmentation, Rows, Store, rows_at
from pipeline.data.dataset import Dataset
from pipeline.search import tuned
from pipeline.search.architecture import Architecture, Mix, Snapshot
from pipeline.search.constraint import Size, change_priority
from pipeline.search.decoder import strongest
from pipeline.search.supernet import Supernet
from pipeline.settings import PARTIAL_CHANNELS, Settings
from pipeline.space.genotype import Genotype
from pipeline.space.layout import MIN_CELLS, Plan
from pipeline.space.modules import Normalise
from pipeline.space.spaces import SPACES
from pipeline.training.accelerate import accelerate
from pipeline.training.compute import Compute
from pipeline.training.optimisers import Adam, descend, optimiser_for, pace_at
from pipeline.training.retrain import class_weights

UPDATES = "warm-up", "alpha", "beta"
"""What a step changed besides the weights: nothing, all of α, or β alone."""

ALPHA_TRAVEL = 2.0
"""The default rate lets an entry of α move this far, whatever the length of the search."""


class Search:
    """A `loop.Trainer`. `size_of` prices a genotype at `plan`, whose stem the supernet shares."""

    section = "search."

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        plan: Plan,
        size_of: Callable[[Genotype], Size],
        compute: Compute,
    ) -> None:
        self.settings = recipe = settings.search
        self.compute, self.seed, self.size_of = compute, settings.seed, lru_cache(1024)(size_of)
        self.space, device = SPACES[settings.space], compute.device

        self.store = Store(dataset.train, device)
        rows = np.random.default_rng(self.seed).permutation(len(dataset.train))
        cut = min(max(1, round(recipe.weight_share * len(rows))), len(rows) - 1)
        self.weight_rows, self.alpha_rows = rows[:cut], rows[cut:]
        self.total_steps = recipe.total_steps(cut)
        self.steps_per_epoch = math.ceil(cut / recipe.batch_size)
        self.first_alpha_step = int(recipe.alpha_warmup * self.total_steps)
        epochs = self.total_steps / self.steps_per_epoch
        augmentation = Augmentation.for_schedule(settings.augment, epochs, dataset.shape.image_size)
        self.augmentation = replace(augmentation, cutout=0)
        self.normalise = Normalise(dataset.mean, dataset.std).to(device)
        self.class_weights = (
            class_weights(dataset, device) if settings.train.class_weights else None
        )

        compute.seed(self.seed)
        partial_channels = settings.method in PARTIAL_CHANNELS
        cells = recipe.cells if plan.cells >= MIN_CELLS else plan.cells
        plan = replace(plan, cells=cells, channels=recipe.channels, head_channels=0)
        self.supernet = Supernet(self.space, plan, dataset.shape, partial_channels).to(device)
        self.architecture = Architecture(self.space, partial_channels, device)
        self.initial = self.architecture.read()
        self.optimiser = optimiser_for(self.supernet, recipe)
        rate = recipe.alpha_learning_rate
        if rate is None:
            rate = min(0.03, ALPHA_TRAVEL / (self.total_steps - self.first_alpha_step))
        self.adam = Adam(
            self.architecture.parameters, rate, (0.5, 0.999), recipe.alpha_weight_decay
        )

        self.pace, self.penalty, self.one = (torch.ones((), device=device) for _ in range(3))
        self.losses = torch.zeros(self.total_steps, 2, device=device)
        self.history = torch.zeros(self.total_steps, 4, dtype=torch.float64)
        """A row a step: M, its share of the budget, the update, and whether priority changed."""
        tensors = [*self.architecture.parameters, *self.adam.state, *self.optimiser.state]
        stepped = self.supernet.state_dict() | {f"search.{i}": t for i, t in enumerate(tensors)}
        self.state = stepped | {"losses": self.losses, "history": self.history}
        self.update_alpha, self.update_beta, self.update_weights = accelerate(
            (self._update_alpha, self._update_beta, self._update_weights),
            list(stepped.values()),
            compute,
        )

    def step(self, index: int) -> None:
        """Algorithm 1."""
        self.compute.seed(self.seed, index)
        snapshot = self.architecture.read()
        size, update, lowered = self._size(snapshot), "warm-up", False
        if index >= self.first_alpha_step:
            if size.over_budget and index and size == self.size_at(index - 1):
                generator = np.random.default_rng([self.seed, index])
                lowered = change_priority(self.space, snapshot.alpha, generator)
                self.architecture.alpha.detach().copy_(snapshot.alpha, non_blocking=True)
                size = self._size(snapshot)
            held_out = self._batch(index, self.alpha_rows)
            if size.over_budget:
                self.penalty.fill_(self.settings.penalty * size.excess)  # λ(M − Mc)
                update, self.losses[index, 1] = "beta", self.update_beta(*held_out)
            else:
                update, self.losses[index, 1] = "alpha", self.update_alpha(*held_out)
        self.pace.fill_(pace_at(index, self.total_steps, self.settings))
        self.losses[index, 0] = self.update_weights(*self._batch(index, self.weight_rows))
        row = size.params, size.usage, UPDATES.index(update), lowered
        self.history[index] = torch.tensor(row, dtype=torch.float64)

    def _update_beta(self, images: Tensor, labels: Tensor) -> Tensor:
        """Equation 2, over budget: plain SGD on λ(M − Mc)·L_val, through the convolutions alone."""
        alpha = self.architecture.alpha
        loss = self._loss(images, labels, self.architecture.mixes(only_beta=True), frozen=True)
        (gradient,) = torch.autograd.grad(self.penalty * loss, alpha)
        alpha.detach().sub_(gradient, alpha=self.settings.beta_learning_rate)
        return loss.detach()

    def _update_alpha(self, images: Tensor, labels: Tensor) -> Tensor:
        """Equation 2, within budget: first-order DARTS."""
        loss = self._loss(images, labels, self.architecture.mixes(), frozen=True)
        descend(loss, self.adam, self.one)
        return loss.detach()

    def _update_weights(self, images: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            mixes = self.architecture.mixes()
        loss = self._loss(images, labels, mixes, frozen=False)
        descend(loss, self.optimiser, self.pace, self.settings.gradient_clip)
        return loss.detach()

    def _loss(self, images: Tensor, labels: Tensor, mixes: tuple[Mix, Mix], frozen: bool) -> Tensor:
        images = self.normalise(self.augmentation(images, self.normalise.mean))
        with self.compute.autocast():
            logits = tuned.forward(self.supernet, images, mixes, frozen)
            return functional.cross_entropy(logits, labels, self.class_weights)

    def _batch(self, index: int, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.store.fetch(rows_at(index, rows, self.settings.batch_size, self.seed))

    def _size(self, snapshot: Snapshot) -> Size:
        return self.size_of(strongest(self.space, snapshot.scores()))

    def size_at(self, index: int) -> Size:
        params, usage = self.history[index, :2].tolist()
        return Size(int(params), usage)
