"""`--from`: going on from an earlier run's network and weights, with data that may have grown."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from pipeline.budget import FULL
from pipeline.config.given import changed
from pipeline.config.schema import SEARCHED, TrainRecipe, Values
from pipeline.console import info, warn
from pipeline.data.dataset import Dataset, noise_dataset
from pipeline.data.identity import Seen, encode_seen
from pipeline.data.load import load_dataset
from pipeline.networks.fixed import FixedNetwork
from pipeline.networks.model import Model, classifier_name
from pipeline.networks.tensor_files import read_tensors
from pipeline.report.headline import lost_classes_in_words
from pipeline.runs.measuring import measured
from pipeline.runs.setup import Setup
from pipeline.store.folder import (
    EARLIER_FOLDER,
    FROM_AGAIN,
    IMAGES_FILE,
    SOURCE_FOLDER,
    TEACHER_FOLDER,
    WEIGHTS_FILE,
    Run,
)
from profiling.errors import InputError
from profiling.files import replacing, write_bytes

SHARE_OF_STEPS = 0.5
_LENGTH = "train.steps", "train.epochs", "train.min_steps"
_SHAPING = "space", "pretrained", "genotype", "cells", "channels"


@dataclass(frozen=True)
class WarmStart:
    run: Run
    seen: Seen

    @staticmethod
    def at(folder: Path) -> "WarmStart":
        run = Run.open(folder)
        run.require("export")
        run.model_file(SEARCHED, run.shipped())
        run.intact(run.model_folder(SEARCHED) / WEIGHTS_FILE)
        if seen := run.seen():
            return WarmStart(run, seen)
        dataset = load_dataset(run.settings.source, run.settings.image_size)
        if dataset.fingerprint != run.record["data"]["fingerprint"]:
            raise InputError(
                f"{folder} is too old to have noted its images, and they have changed, "
                "so they could slip into the test split. Take the new images out, run "
                f"`pipeline run --out {folder}` once, and put them back."
            )
        return WarmStart(run, dataset.seen())

    def carried_into(
        self, setup: Setup, given: Values, dataset: Dataset
    ) -> tuple[Setup, dict[str, Any]]:
        """The new run's setup, and what its run.json notes of this one."""
        run, before = self.run, self.run.shape
        if (before.size, before.channels) != (dataset.shape.size, dataset.shape.channels):
            raise InputError(
                f"{run.folder} read its data at {before.size}x{before.channels}, and these are "
                f"{dataset.shape.size}x{dataset.shape.channels}. Leave out --from."
            )
        note: dict[str, Any] = {
            "name": run.folder.name,
            "classes": run.record["data"]["classes"],
            "network": None,
            "model": self._model_copy,
            "input_size": run.shape_of(SEARCHED).size,
            "model_sha256": run.files(SEARCHED)[run.shipped()]["sha256"],
        }
        if lost := [name for name in note["classes"] if name not in dataset.classes]:
            warn(lost_classes_in_words(run.folder.name, lost))
        if reason := self._reason_to_search(setup, dataset):
            info(f"Searching anew, without the weights of {run.folder}: {reason}.")
            return setup, note
        settings, network = setup.settings, run.stored_network(SEARCHED)
        note |= {"network": network, "shaping": {key: getattr(settings, key) for key in _SHAPING}}
        if not given.keys() & set(_LENGTH):
            note["steps_to_shorten"] = settings.train.total_steps(len(dataset.train))
        if "baselines" not in given:
            note["baselines"], settings = settings.baselines, changed(settings, {"baselines": ()})
        return replace(setup, settings=settings, carried=network), note

    @property
    def _model_copy(self) -> str:
        return self.run.setup.target.files[self.run.shipped()].name

    def copy_into(self, folder: Path) -> None:
        """All that the new run needs of this one, which may then be deleted."""
        own, earlier = self.run.model_folder(SEARCHED), folder / EARLIER_FOLDER
        copies = {own / name: earlier / name for name in (WEIGHTS_FILE, self._model_copy)}
        for name in self.run.setup.space.source_files:
            copies[self.run.folder / SOURCE_FOLDER / name] = folder / SOURCE_FOLDER / name
        for path in (self.run.folder / TEACHER_FOLDER / "source").glob("*"):
            copies[path] = folder / path.relative_to(self.run.folder)
        for source, place in copies.items():
            with replacing(place) as scratch:
                shutil.copyfile(source, scratch)
        write_bytes(earlier / IMAGES_FILE, encode_seen(self.seen))

    def _reason_to_search(self, setup: Setup, dataset: Dataset) -> str | None:
        before, now = self.run.settings, setup.settings
        if other := [key for key in _SHAPING if getattr(before, key) != getattr(now, key)]:
            return f"--{other[0]} differs"
        macro = self.run.macro(SEARCHED)
        if macro and macro.source not in (None, now.pretrained, *now.other_sources):
            return f"it came from {macro.source}"
        shape = dataset.shape.at(self.run.shape_of(SEARCHED).size)
        network, spec = self.run.network(SEARCHED), setup.spec(shape)
        least = FixedNetwork(network).smallest(spec)
        if not spec.budget.fits(measured(setup.target, noise_dataset(shape, 16), least)):
            return "its network does not fit the budget"
        if now.budget != before.budget and spec.usage(network) < FULL:
            return "its network leaves much of the budget unused"
        return None


def shortened(run: Run, labelled: int, images: int) -> TrainRecipe:
    """For carried weights, unless the user has said how long to train."""
    recipe = run.settings.train
    if recipe.total_steps(labelled) != run.record["earlier"].get("steps_to_shorten"):
        return recipe
    steps = math.ceil(SHARE_OF_STEPS * recipe.total_steps(images))
    return recipe.model_copy(update={"steps": steps, "epochs": None})


@torch.no_grad()
def carry_weights(run: Run, model: Model) -> None:
    """Each class keeps its own weights, by name. A new one starts as their mean."""
    path = run.folder / EARLIER_FOLDER / WEIGHTS_FILE
    try:
        tensors = read_tensors(path)
    except (ValueError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {FROM_AGAIN}") from error
    before = {name: row for row, name in enumerate(run.record["earlier"]["classes"])}
    rows = [before.get(name, -1) for name in run.record["data"]["classes"]]
    for key in (f"{classifier_name(model)}.{part}" for part in ("weight", "bias")):
        tensors[key] = torch.cat([tensors[key], tensors[key].mean(dim=0, keepdim=True)])[rows]
    for name, tensor in model.state_dict().items():
        tensor.copy_(tensors[name][tuple(map(slice, tensor.shape))])
