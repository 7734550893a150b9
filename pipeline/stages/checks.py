"""Checking the file to ship, as part of the export stage. The task decides what is checked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.console import warn
from pipeline.data.dataset import Dataset
from pipeline.data.resizing import decoded_again
from pipeline.runs.data import RunData
from pipeline.runs.reading import read_checks
from pipeline.store import inputs
from pipeline.store.folder import CHECKS_FILE, EARLIER_FOLDER, FROM_AGAIN, Run
from pipeline.store.jobs import Job
from pipeline.targets.target import Target
from pipeline.tasks import task_of
from pipeline.tasks.checks import Checks, EarlierModel, Examination
from profiling.errors import InputError
from profiling.files import sha256, write_json
from profiling.runtimes.runner import Floats


def checked(
    run: Run,
    wanted: float | None,
    target: Target,
    model: Path,
    measured: Mapping[str, Any],
    data: RunData,
    taught: Dataset,
) -> Checks:
    """Check the model, unless that is done. `wanted` is the value of --sure-accuracy."""

    def check() -> None:
        dataset = replace(data.dataset, test=data.test_at(data.dataset.shape.size))
        images = dataset, taught, data.validation_was_trained, data.unknown_held_out
        earlier = _earlier_model(run, target, data)
        given = Examination(partial(target.logits, model), measured, *images, wanted, earlier)
        write_json(path, (checks := task_of(dataset.shape).checked(given)).model_dump())
        for warning in checks.warnings():
            warn(warning)

    path, needs = run.folder / CHECKS_FILE, inputs.Checking(sha256(model), wanted)
    Job(run, "export/checks", needs, [path], reopens_stages=False).ensure(check)
    return read_checks(run)


def _earlier_model(run: Run, target: Target, data: RunData) -> EarlierModel | None:
    if not (earlier := run.record.earlier):
        return None

    def logits_on(split: str) -> Floats:
        model = run.folder / EARLIER_FOLDER / earlier.model
        if not run.is_intact(model, earlier.model_sha256):
            raise InputError(f"{model} is missing or damaged. {FROM_AGAIN}")
        own, name = getattr(data.dataset, split), f"{data.source.place} {split}"
        return target.logits(model, decoded_again(own, earlier.input_size, name).images)

    return EarlierModel(earlier.name, earlier.classes, logits_on, earlier.input_size)
