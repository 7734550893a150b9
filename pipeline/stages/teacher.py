"""A run's frozen teacher, and the set that its models then train on."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.audit.for_advice import room_to_learn, suspects_of
from pipeline.console import info, warn
from pipeline.data.dataset import Dataset, Photos, Split, Targets
from pipeline.data.likeness import are_too_many, thumbnails, tiers
from pipeline.data.load import photo_size
from pipeline.data.near_duplicates import with_clips
from pipeline.networks.tensor_files import read_tensors, save_tensors
from pipeline.runs.context import Context
from pipeline.store import inputs
from pipeline.store.folder import METRICS_FILE, TEACHER_FOLDER, read_json
from pipeline.store.jobs import Job
from pipeline.teacher.features import features_of
from pipeline.teacher.head import are_of_no_class, fit_head
from profiling.errors import InputError
from profiling.files import replacing, write_json

if TYPE_CHECKING:
    from pipeline.networks.pretrained.hub import TimmModel

TARGETS_FILE = "targets.safetensors"
FEW_LABELS, FEW_VALIDATION_IMAGES = 2000, 100
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 300
"""Of the unlabelled photos, where they stand in for so few validation images."""


def keep_teacher(context: Context) -> None:
    """Copy one that the hub's own cache does not hold, so that the run needs nothing outside."""
    settings, folder = context.settings, context.run.folder / TEACHER_FOLDER / "source"
    if not (name := settings.teacher) or (settings.frozen_teacher and not Path(name).is_absolute()):
        return
    from pipeline.networks.pretrained import hub  # timm takes seconds to import.

    outputs = config, weights = folder / hub.CONFIG_FILE, folder / hub.WEIGHTS_FILE

    def copy() -> None:
        if all(map(Path.exists, outputs)) and read_json(config).get("given") == name:
            return  # It came with --from.
        source = hub.TimmModel.named(name)
        config.unlink(missing_ok=True)
        with replacing(weights) as scratch:
            shutil.copyfile(source.weights_file(), scratch)
        write_json(config, source.config | {"name": source.name, "given": name})

    Job(context.run, "search/teacher-source", inputs.TeacherSource(name), outputs).ensure(copy)


def teacher_source(context: Context) -> "TimmModel":
    from pipeline.networks.pretrained.hub import CONFIG_FILE, WEIGHTS_FILE, TimmModel

    folder, name = context.run.folder / TEACHER_FOLDER / "source", str(context.settings.teacher)
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).exists() else {}
    if config.get("given") != name:
        return TimmModel.named(name)
    try:
        TimmModel.named(str(folder.absolute())).load()
    except InputError:  # It may have been copied when it was at fault, and been mended since.
        TimmModel.named(name).load()
        (folder / WEIGHTS_FILE).unlink(missing_ok=True)
        keep_teacher(context)
    return replace(TimmModel.named(str(folder.absolute())), name=config["name"])


def teach(context: Context) -> None:
    """Store the frozen teacher's answers, unless that is done."""
    if context.settings.frozen_teacher:
        task = _teaching(context)
        task.ensure(lambda: _fit(context, task.outputs[0].parent))


def _teaching(context: Context) -> Job:
    folder = context.run.folder / TEACHER_FOLDER / "head"
    name, photos = str(context.settings.teacher), replace(context.photo_inputs, unknown=None)
    outputs = folder / TARGETS_FILE, folder / METRICS_FILE
    return Job(context.run, "search/teacher", inputs.Teaching(name, photos), outputs)


def training_set(context: Context) -> Dataset:
    """The labelled images, with all else that the run's models learn from."""
    dataset = replace(context.dataset, unknown=context.photos.unknown)
    if not context.settings.frozen_teacher:
        return dataset
    path = context.run.intact((task := _teaching(context)).outputs[0])
    if not task.is_done():
        raise InputError(
            "The teacher's answers are not for today's unlabelled photos. "
            f"Run `pipeline run --out {context.run.folder}`."
        )
    stored = {name: tensor.numpy() for name, tensor in read_tensors(path).items()}
    unlabelled = context.photos.unlabelled and context.photos.unlabelled[stored["in_use"]]
    train, rest = np.split(stored["targets"], [len(stored["targets"]) - stored["in_use"].sum()])
    if not unlabelled or len(train) == len(dataset.train):
        return replace(
            dataset, unlabelled=unlabelled, targets=Targets(train, rest, stored.get("held_out"))
        )
    # The validation images train too, and photos that the teacher has named take their place.
    count, pair = _to_hold_out(len(rest)), (dataset.train, dataset.val)
    return replace(
        dataset,
        train=Split(*(np.concatenate([getattr(s, a) for s in pair]) for a in ("images", "labels"))),
        val=Split(unlabelled[:count].images, rest[:count, : len(dataset.classes)].argmax(axis=1)),
        unlabelled=unlabelled[count:],
        targets=Targets(train, rest[count:], rest[:count], names_val=True),
    )


def _to_hold_out(unlabelled: int) -> int:
    return min(MOST_HELD_OUT, round(HELD_OUT_SHARE * unlabelled))


def _clips(dataset: Dataset, labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """A number for each of `labels`, which begin with the training images'."""
    images, alone = dataset.train.images, np.arange(len(labels))
    if are_too_many(len(images), side := min(images.shape[1:3])):
        return alone
    return with_clips(alone, labels, *tiers(thumbnails(images), side))


def _fit(context: Context, folder: Path) -> None:
    from pipeline.teacher.network import extractor

    settings, dataset, source = context.settings, context.dataset, teacher_source(context)
    model, size = extractor(source, photo_size(settings.source), settings.teacher_side or 0)
    has_few = len(dataset.train) <= FEW_LABELS and len(dataset.val) < FEW_VALIDATION_IMAGES
    train, val = Photos.of(dataset.train), Photos.of(dataset.val)
    parts = [train, val[:MOST_HELD_OUT], context.photos.unlabelled or train[:0]]
    known, of_val, others = features_of(model, size, parts, context.compute)
    del model
    context.compute.release()

    suspects = suspects_of(dataset, known)
    in_use, labels = ~are_of_no_class(known, others), dataset.train.labels
    warnings, count = [], int(in_use.sum())
    if odd := len(others) - count:
        warnings.append(
            f"{odd:,} of {len(others):,} unlabelled photos look like no class, and are left out. "
            "If they are of your classes, label some of them."
        )
    if uses_val := has_few and _to_hold_out(count) > 2 * len(val):
        known, labels = np.concatenate([known, of_val]), np.r_[labels, dataset.val.labels]
    features = np.concatenate([known, others[in_use], of_val])
    clips = _clips(dataset, labels)
    head = fit_head(features, labels, len(dataset.classes), len(of_val), clips)
    targets, held_out = np.split(head.targets, [-len(of_val)])
    arrays = {"targets": targets, "held_out": held_out, "in_use": in_use}
    save_tensors(folder / TARGETS_FILE, {name: torch.tensor(x) for name, x in arrays.items()})
    metrics = {
        **vars(source.origin),
        "cross_validated_accuracy": head.accuracy,
        **room_to_learn(dataset, features[: -len(of_val)], labels, clips, head),
        **suspects,
        "unlabelled": count,
        "unlabelled_held_out": _to_hold_out(count) if uses_val else 0,
        "warnings": warnings,
    }
    write_json(folder / METRICS_FILE, metrics)
    info(f"The teacher, at {size} pixels: {head.accuracy:.1%} on the labels, cross-validated.")
    for warning in warnings:
        warn(warning)
