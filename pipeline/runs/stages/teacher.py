"""The part of retraining that makes a teacher. The run keeps its source, and needs no network."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from pipeline.networks.model import Model
from pipeline.networks.pretrained.hub import CONFIG_FILE, TimmModel
from pipeline.networks.pretrained.hub import WEIGHTS_FILE as SOURCE_FILE
from pipeline.runs.context import Context
from pipeline.runs.stages.trainers import load_weights, train
from pipeline.runs.state import inputs
from pipeline.runs.state.folder import METRICS_FILE, TEACHER_FOLDER, WEIGHTS_FILE, read_json
from pipeline.runs.state.tasks import Task
from pipeline.training import checkpoint
from pipeline.training.retrain import Retraining
from pipeline.training.teacher import teacher_model, teacher_recipe
from profiling.files import replacing, write_json


def keep_teacher(context: Context) -> None:
    folder, name = context.run.folder / TEACHER_FOLDER / "source", context.settings.teacher
    outputs = folder / CONFIG_FILE, folder / SOURCE_FILE

    def copy() -> None:
        if all(map(Path.exists, outputs)) and read_json(folder / CONFIG_FILE).get("given") == name:
            return  # It came with --from.
        source = TimmModel.named(str(name))
        (folder / CONFIG_FILE).unlink(missing_ok=True)
        with replacing(folder / SOURCE_FILE) as scratch:
            shutil.copyfile(source.weights_file(), scratch)
        write_json(folder / CONFIG_FILE, source.config | {"name": source.name, "given": name})

    Task(context.run, "search/teacher-source", inputs.TeacherSource(name), outputs).ensure(copy)


def taught(context: Context) -> Callable[[], Model]:
    """Fit the teacher, unless that is done. Gives what loads it."""
    folder = context.run.folder / TEACHER_FOLDER / "fitted"
    needs = context.training(inputs.Inputs())
    outputs = folder / WEIGHTS_FILE, folder / METRICS_FILE
    Task(context.run, "retrain/teacher", needs, outputs, folder, spared=outputs[1:]).ensure(
        lambda: _fit(context, folder)
    )
    checkpoint.discard(folder)

    @cache
    def load() -> Model:
        model = teacher_model(_source(context), context.dataset.shape)
        return load_weights(model, folder / WEIGHTS_FILE)

    return load


def _source(context: Context) -> TimmModel:
    folder = context.run.folder / TEACHER_FOLDER / "source"
    return replace(
        TimmModel.named(str(folder.absolute())), name=read_json(folder / CONFIG_FILE)["name"]
    )


def _fit(context: Context, folder: Path) -> None:
    settings, dataset, source = context.settings, context.dataset, _source(context)
    context.compute.seed(settings.seed)
    model = teacher_model(source, dataset.shape)
    recipe = teacher_recipe(settings.train, len(dataset.train))
    trainer = Retraining(
        model, dataset, recipe, settings.augment, context.compute, settings.seed, pretrained=True
    )
    training = train(trainer, "the teacher", folder, context.run.save)
    write_json(folder / METRICS_FILE, {**vars(source.origin), "training": training})
