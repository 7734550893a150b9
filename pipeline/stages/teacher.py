"""Fitting a run's frozen teacher, and adding its answers to the set that the models train on."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.audit.for_advice import room_to_learn, suspects_of
from pipeline.config.schema import TrainingSpec
from pipeline.console import info, warn
from pipeline.data.dataset import Dataset, Split, Targets
from pipeline.data.holding_out import stand_ins_among
from pipeline.networks.tensor_files import read_tensors, save_tensors
from pipeline.report.teaching import lead_in_words
from pipeline.runs.data import RunData
from pipeline.store import inputs
from pipeline.store.folder import METRICS_FILE, TEACHER_FOLDER, Run, read_json
from pipeline.store.jobs import Job
from pipeline.teacher.choice import best_features
from pipeline.teacher.head import are_of_no_class, components_of, fit_head
from pipeline.teacher.lead import Contest
from pipeline.training.compute import Compute
from profiling.errors import InputError
from profiling.files import replacing, write_json

if TYPE_CHECKING:
    from pipeline.networks.pretrained.hub import TimmModel

JOB = "search/teacher"
TARGETS_FILE = "targets.safetensors"
FEW_LABELS, FEW_VALIDATION_IMAGES = 2000, 100
"""Within these counts labels are scarce, so the validation images are used for training too."""
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 300
"""This share of the unlabelled photos, up to this many, then stands in for validation images."""

Student = Callable[[Dataset], float]
"""Trains a student briefly with no teacher, and returns its score on the validation split."""


def hashed(photos: Split | None) -> str | None:
    return hashlib.sha256(np.asarray(photos.hashes).tobytes()).hexdigest() if photos else None


def photo_inputs(spec: TrainingSpec, data: RunData) -> inputs.MorePhotos:
    photos = hashed(data.unlabelled), hashed(data.unknown)
    return inputs.MorePhotos(spec.teacher_side, spec.teacher_weight, *photos)


def keep_copy(run: Run, name: str | None) -> None:
    """Copy a teacher that was given as a folder, so that the run needs nothing outside itself."""
    if not name or not Path(name).is_absolute():
        return
    from pipeline.networks.pretrained import hub  # timm is slow to import.

    folder = run.folder / TEACHER_FOLDER / "source"
    outputs = config, weights = folder / hub.CONFIG_FILE, folder / hub.WEIGHTS_FILE

    def copy() -> None:
        if all(map(Path.exists, outputs)) and read_json(config).get("given") == name:
            return  # The copy came from the run that was given as --from.
        source = hub.TimmModel.named(name)
        config.unlink(missing_ok=True)
        with replacing(weights) as scratch:
            shutil.copyfile(source.weights_file(), scratch)
        write_json(config, source.config | {"name": source.name, "given": name})

    Job(run, "search/teacher-source", inputs.TeacherSource(name), outputs, None, False).ensure(copy)


def _network(run: Run, name: str) -> "TimmModel":
    from pipeline.networks.pretrained.hub import CONFIG_FILE, WEIGHTS_FILE, TimmModel

    folder = run.folder / TEACHER_FOLDER / "source"
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).exists() else {}
    if config.get("given") != name:
        return TimmModel.named(name)
    try:
        TimmModel.named(str(folder.absolute())).load()
    except InputError:  # The original may have been faulty when it was copied, and mended since.
        TimmModel.named(name).load()
        (folder / WEIGHTS_FILE).unlink(missing_ok=True)
        keep_copy(run, name)
    return replace(TimmModel.named(str(folder.absolute())), name=config["name"])


def fitted(
    run: Run, spec: TrainingSpec, data: RunData, compute: Callable[[], Compute], student: Student
) -> Path:
    """Store the teacher's answers, unless that is done, and return their folder."""
    folder, name = run.folder / TEACHER_FOLDER / "head", str(spec.teacher)
    whole = run.record.settings
    rival = (whole.pretrained or whole.space) if spec.teacher_weight is None else None
    needs = inputs.Teaching(name, replace(photo_inputs(spec, data), unknown=None), rival)
    job = Job(run, JOB, needs, (folder / TARGETS_FILE, folder / METRICS_FILE), reopens_stages=False)
    job.ensure(lambda: _fit(_network(run, name), spec, data, compute(), student, folder))
    return folder


def training_set(data: RunData, folder: Path | None, weight: float | None) -> Dataset:
    """Join the labelled images, the photos of no class, and the photos that the teacher labels.

    `folder` has the teacher's answers, in which any stand-ins come before the other unlabelled
    photos. With no `weight`, the teacher has the weight that it earned.
    """
    dataset = replace(data.dataset, unknown=data.unknown)
    if not folder:
        return dataset
    metrics = read_json(folder / METRICS_FILE)
    if not (weight := metrics["weight"] if weight is None else weight):
        return dataset
    stored = {name: tensor.numpy() for name, tensor in read_tensors(folder / TARGETS_FILE).items()}
    # `in_use` has the photos' rows in the order of the answers, or a mask if that is their order.
    unlabelled = data.unlabelled and data.unlabelled[stored["in_use"]]
    train, rest = np.split(stored["targets"], [len(stored["targets"]) - len(unlabelled or ())])
    count = metrics["unlabelled_held_out"]
    if not (unlabelled and count):
        targets = Targets(train, rest, stored["held_out"], weight=weight)
        return replace(dataset, unlabelled=unlabelled, targets=targets)
    # The validation images train too, and photos that the teacher has labelled take their place.
    stand_ins, answers = unlabelled[:count], rest[:count, : len(dataset.classes)].argmax(axis=1)
    return replace(
        dataset,
        train=Split.joined(dataset.train, dataset.val),
        val=Split(stand_ins.images[:], answers, stand_ins.hashes),
        unlabelled=unlabelled[count:],
        targets=Targets(train, rest[count:], rest[:count], names_val=True, weight=weight),
    )


def _stand_ins(data: RunData, in_use: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Say which unlabelled photos replace the validation images.

    None is chosen if the validation images suffice, or if too few photos qualify.
    """
    dataset, manifest, photos = data.dataset, data.manifests.unlabelled, data.unlabelled
    is_needed, count = data.validation_was_trained, len(dataset.val)
    is_wanted = is_needed or (len(dataset.train) <= FEW_LABELS and count < FEW_VALIDATION_IMAGES)
    least = min(count, FEW_VALIDATION_IMAGES) if is_needed else 2 * count + 1
    room = min(MOST_HELD_OUT, round(HELD_OUT_SHARE * int(in_use.sum())))
    chosen = np.zeros_like(in_use)
    if is_wanted and room >= least and manifest and photos:
        chosen = stand_ins_among(manifest, photos, in_use, dataset, data.earlier, room, least)
    if is_needed and not chosen.any():
        reason = "too few of the unlabelled photos are ones that it never trained on"
        if not in_use.any():
            reason = "the teacher is not good enough for unlabelled photos to take their place"
        raise InputError(
            f"The earlier run trained on its validation images, and {reason}. Add labelled images, "
            "or leave out --from, and use another --out."
        )
    return chosen


def _fit(
    source: "TimmModel",
    spec: TrainingSpec,
    data: RunData,
    compute: Compute,
    student: Student,
    folder: Path,
) -> None:
    dataset, train, val = data.dataset, data.dataset.train, data.dataset.val
    seen_val = val if data.validation_was_trained else val[:MOST_HELD_OUT]
    parts = [train, seen_val, data.unlabelled or train[:0]]
    found = best_features(source, data.photo_size, spec.teacher_side or 0, dataset, parts, compute)
    compute.release()

    known, of_val, others = found.parts
    suspects, in_use = suspects_of(dataset, known), ~are_of_no_class(known, others)
    contest = Contest.of(dataset, known, of_val, others[in_use], spec.train.class_weights)
    verdict = _verdict(contest, spec, student)
    in_use &= (weight := verdict["weight"]) > 0
    count, labels, groups = int(in_use.sum()), train.labels, np.asarray(train.groups)
    is_trusted = weight == 1 and not contest.is_overconfident
    is_held_out = _stand_ins(data, in_use & is_trusted)
    order = np.r_[np.flatnonzero(is_held_out), np.flatnonzero(in_use & ~is_held_out)]
    if stand_ins := int(is_held_out.sum()):
        known, labels = np.concatenate([known, of_val]), np.r_[labels, val.labels]
        groups = np.r_[groups, val.groups]
    features = np.concatenate([known, others[order], of_val])
    head = fit_head(features, labels, len(dataset.classes), len(of_val), groups, stand_ins)
    rows = np.hstack([head.logits, components_of(features, len(labels), len(of_val))])
    targets, held_out = np.split(rows, [-len(of_val)])
    arrays = {"targets": targets, "held_out": held_out, "in_use": order}
    save_tensors(folder / TARGETS_FILE, {name: torch.tensor(x) for name, x in arrays.items()})
    metrics = {
        **vars(source.origin),
        "on_a_grid": found.on_a_grid,
        "cross_validated_accuracy": head.accuracy,
        **verdict,
        **room_to_learn(dataset, features[: -len(of_val)], labels, groups, head),
        **suspects,
        "unlabelled": count,
        "unlabelled_held_out": stand_ins,
        "warnings": (warnings := _unused_in_words(len(others), count, weight)),
    }
    write_json(folder / METRICS_FILE, metrics)
    info(f"At {found.size} pixels, the teacher scores {head.accuracy:.1%} in cross-validation.")
    info(lead_in_words(metrics))
    for warning in warnings:
        warn(warning)


def _verdict(contest: Contest, spec: TrainingSpec, student: Student) -> dict[str, float]:
    by_class = spec.train.class_weights
    own = {"held_out": len(contest.logits), "held_out_score": contest.teacher_score(by_class)}
    if spec.teacher_weight is not None:
        return own | {"weight": spec.teacher_weight}
    score = student(contest.dataset)
    return own | {"student_score": score, "weight": contest.weight(score, by_class)}


def _unused_in_words(given: int, used: int, weight: float) -> list[str]:
    if used == given:
        return []
    if not weight:
        return [
            f"The {given:,} unlabelled photos were not used, because the teacher would label them "
            "no better than the model itself. Label some of them instead."
        ]
    return [
        f"{given - used:,} of {given:,} unlabelled photos look like no class, and are left out. "
        "If they do show your classes, label some of them."
    ]
