"""Fine-tuning the teacher of a stored run from before teachers were frozen."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from pipeline.networks.model import Model
from pipeline.runs.context import Context
from pipeline.stages.teacher import teacher_source
from pipeline.stages.trainers import load_weights, train
from pipeline.store import inputs
from pipeline.store.folder import METRICS_FILE, TEACHER_FOLDER, WEIGHTS_FILE
from pipeline.store.jobs import Job
from pipeline.teacher.fine_tuned import teacher_model, teacher_recipe
from pipeline.training import checkpoint
from pipeline.training.retrain import Retraining
from profiling.files import write_json


def taught(context: Context) -> Callable[[], Model]:
    """Fit the teacher, unless that is done. Gives what loads it."""
    folder = context.run.folder / TEACHER_FOLDER / "fitted"
    needs = context.training(inputs.Inputs())
    outputs = folder / WEIGHTS_FILE, folder / METRICS_FILE
    Job(context.run, "retrain/teacher", needs, outputs, folder, spared=outputs[1:]).ensure(
        lambda: _fit(context, folder)
    )
    checkpoint.discard(folder)

    @cache
    def load() -> Model:
        model = teacher_model(teacher_source(context), context.dataset.shape)
        return load_weights(model, folder / WEIGHTS_FILE)

    return load


def _fit(context: Context, folder: Path) -> None:
    settings, dataset, source = context.settings, context.dataset, teacher_source(context)
    context.compute.seed(settings.seed)
    model = teacher_model(source, dataset.shape)
    recipe = teacher_recipe(settings.train, len(dataset.train))
    trainer = Retraining(
        model, dataset, recipe, settings.augment, context.compute, settings.seed, pretrained=True
    )
    training = train(trainer, "the teacher", folder, context.run.save)
    write_json(folder / METRICS_FILE, {**vars(source.origin), "training": training})
