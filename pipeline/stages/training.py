"""Training a run's networks. The search's trials and the final models all train through here."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pipeline.config.schema import TrainingSpec, TrainRecipe
from pipeline.console import info
from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate
from pipeline.networks.family import Family
from pipeline.networks.model import Model, pad_with_black
from pipeline.networks.tensor_files import save_tensors
from pipeline.planning.setup import Setup
from pipeline.runs.data import RunData
from pipeline.search.algorithm import Search
from pipeline.search.supernet import Supernet
from pipeline.stages import teacher
from pipeline.store import inputs
from pipeline.store.environment import environment
from pipeline.store.folder import WEIGHTS_FILE, Run
from pipeline.training.compute import Compute, choose_device
from pipeline.training.loop import run_steps
from pipeline.training.retrain import Retraining
from profiling.images import ImageSize

STUDENT_SHARE = 0.125
"""The student that a teacher must beat trains for this share of the steps."""


@dataclass
class Training:
    """The device is set up, and the teacher is fitted, only when some job needs them."""

    run: Run
    spec: TrainingSpec
    data: RunData
    _by_size: dict[ImageSize, RunData] = field(default_factory=dict)

    @cached_property
    def compute(self) -> Compute:
        compute = Compute(choose_device(self.spec.device), self.spec.compute)
        compute.prepare()
        self.run.record.versions, self.run.record.machine = environment(compute.device).values()
        return compute

    def inputs(self, origin: inputs.Inputs) -> inputs.Training:
        """The inputs of a job that trains the network which `origin` decides."""
        spec, photos = self.spec, teacher.photo_inputs(self.spec, self.data)
        return inputs.Training(origin, spec.seed, spec.train, spec.augment, spec.teacher, photos)

    def data_for(self, setup: Setup) -> RunData:
        """The run's images, at the input size of the setup's macro-architecture."""
        if not setup.macro:
            return self.data
        if (size := setup.macro.size) not in self._by_size:
            largest = setup.target.input_near(setup.whole_space.largest_input(self.data.photo_size))
            self._by_size[size] = self.data.at(size, largest)
        return self._by_size[size]

    def teach(self) -> Path:
        """Fit the teacher, unless that is done, and return the folder of its answers."""
        return teacher.fitted(self.run, self.spec, self.data, lambda: self.compute, self._student)

    def _student(self, dataset: Dataset) -> float:
        """Train a network like the run's own briefly, with no teacher, and return its score."""
        setup, whole = self.run.setup(), self.spec.train
        network = setup.expected(setup.design(dataset.shape))
        steps = math.ceil(STUDENT_SHARE * whole.total_steps(len(dataset.train)))
        recipe = whole.model_copy(update={"steps": steps, "validations": 1})
        with torch.random.fork_rng([]), TemporaryDirectory() as folder:
            trainer = self.trainer(dataset, self.starting_model(setup, network), network, recipe)
            run_steps(trainer, "Trying without the teacher", Path(folder), self.compute)
        score = float(trainer.accuracies[0])
        del trainer
        self.compute.release()
        return score

    def dataset(self, setup: Setup) -> Dataset:
        """The labelled images, with everything else that a model learns from."""
        answers = self.teach() if self.spec.teacher else None
        return teacher.training_set(self.data_for(setup), answers, self.spec.teacher_weight)

    def held_out(self, setup: Setup) -> Dataset:
        """The training and validation images. The teacher changes them only if there are unlabelled
        photos, so without any it need not be fitted.
        """
        return self.dataset(setup) if self.data.unlabelled else self.data_for(setup).dataset

    def unsearched(self, setup: Setup) -> Family[Candidate]:
        """The networks that α decodes to before its first step."""
        supernet = seeded_supernet(setup, self.data_for(setup).dataset, self.compute)
        return setup.space.decoded(supernet.read().scores(), setup.design(self.run.shape))

    def starting_model(self, setup: Setup, network: Candidate) -> Model:
        dataset = self.data_for(setup).dataset
        self.compute.seed(self.spec.seed)
        model = Model.of(network, dataset)
        if network.origin:
            # Ranking a backbone's channels draws random numbers, but happens only the first time.
            with torch.random.fork_rng([]):
                setup.space.inherit_weights(network, model.body, dataset)
        if self.spec.train.black_padding:
            pad_with_black(model)
        return model

    def trainer(
        self, dataset: Dataset, model: Model, network: Candidate, recipe: TrainRecipe | None = None
    ) -> Retraining:
        how = recipe or self.spec.train, self.spec.augment, self.compute, self.spec.seed
        return Retraining(model, dataset, *how, bool(network.origin))

    def finish(self, trainer: Retraining, name: str) -> dict[str, Any]:
        """Train a model to the end, store its best weights, and return its curves."""
        folder = self.run.model_folder(name)
        run_steps(trainer, f"Training {name}", folder, self.compute, self.run.save)
        save_tensors(folder / WEIGHTS_FILE, trainer.final_weights())
        metrics = trainer.metrics()
        score = f"{metrics['val_accuracy']:.1%}"
        if trainer.dataset.val_is_labelled:
            info(f"The {name} model scores {score} on the validation split.")
        else:
            info(f"The {name} model agrees with the teacher on {score} of unlabelled photos.")
        return metrics


def seeded_supernet(setup: Setup, dataset: Dataset, compute: Compute) -> Supernet:
    compute.seed(setup.spec.seed)
    return setup.space.supernet(setup.design(dataset.shape), dataset, compute.device)


def search_trainer(setup: Setup, dataset: Dataset, compute: Compute) -> Search:
    spec, supernet = setup.spec, seeded_supernet(setup, dataset, compute)
    recipes = spec.search, spec.augment, spec.train.class_weights
    return Search(supernet, dataset, *recipes, compute, spec.seed)
