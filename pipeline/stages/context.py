"""Starting or resuming a run, and what its stages share."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pipeline.console import say, warn
from pipeline.data.dataset import Dataset
from pipeline.data.sources import NAMED_SOURCES, load_dataset, peek_shape
from pipeline.estimate import fit_batch_sizes, memory_of
from pipeline.latency import latency_model
from pipeline.options import combine, resolve, values_of
from pipeline.planning import check_counts, default_folder, given_genotype
from pipeline.presets import Values
from pipeline.run_folder import FORMAT, LOCK_FILE, RUN_FILE, STAGES, Run, locked
from pipeline.settings import Settings
from pipeline.space.genotype import from_json
from pipeline.stages.verify import require_smallest_to_fit
from pipeline.training.compute import Compute, choose_device
from profiling.errors import InputError
from profiling.files import sha256
from profiling.machine import cpu_name
from profiling.runtimes import runtime_problem

SKIPPED_TO_NAME = 20
_LIBRARIES = (
    *("mc-darts-pipeline", "torch", "torchvision", "numpy", "pillow", "onnx"),
    *("onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx"),
)


@dataclass
class Context:
    """The data and the device are opened only when some task needs them."""

    run: Run

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @cached_property
    def dataset(self) -> Dataset:
        dataset = read_data(self.settings)
        _require_same_data(self.run, dataset, self.settings)
        return dataset

    @cached_property
    def compute(self) -> Compute:
        compute = Compute(choose_device(self.settings.device), self.settings.compute)
        compute.prepare()
        self.run.record |= _environment(compute.device)
        return compute

    def pricing_inputs(self) -> Values:
        """What a network's cost depends on, beyond its shape."""
        settings = self.settings
        return {
            "size_precision": settings.max_size and settings.smallest_precision,
            "calibration": self.run.record["target_sha256"],
            "profile.threads": settings.max_latency
            and not settings.target
            and settings.profile.threads,
        }

    def inputs(self, *names: str) -> Values:
        """The settings with these names, or in these sections."""
        values = values_of(self.settings).items()
        return {key: value for key, value in values if {key, key.partition(".")[0]} & set(names)}


def read_data(settings: Settings) -> Dataset:
    dataset = load_dataset(settings.data, settings.image_size)
    shape = dataset.shape
    say(
        f"Data: {shape.classes} classes; {len(dataset.train):,} training, {len(dataset.val):,} "
        f"validation and {len(dataset.test):,} test images of "
        f"{shape.image_size}x{shape.image_size}x{shape.channels}."
    )
    for skipped in dataset.skipped[:SKIPPED_TO_NAME]:
        warn(f"Skipped {skipped.path}: {skipped.reason}")
    if len(dataset.skipped) > SKIPPED_TO_NAME:
        warn(f"{len(dataset.skipped):,} images were skipped in all; `pipeline data` lists them.")
    for warning in dataset.warnings:
        warn(warning)
    return dataset


@contextmanager
def resumed(folder: Path) -> Iterator[Context]:
    Run.open(folder)  # Refuses before the lock leaves a file in a folder that is not a run.
    with locked(folder):
        yield Context(Run.open(folder))


@contextmanager
def started(given: Values, out: Path | None) -> Iterator[Context]:
    """Make the run, or open it and lay `given` over its settings. Bad input writes nothing."""
    folder = out or default_folder(resolve(given))
    if (folder / RUN_FILE).exists():
        with resumed(folder) as context:
            yield _updated(context.run, given)
        return
    if folder.exists() and (folder.is_file() or any(_is_foreign(p) for p in folder.iterdir())):
        raise InputError(f"{folder} exists and is not a run. Give a new or empty folder to --out.")
    settings = resolve(given)
    device = _check_machine(settings)
    # A named set's shape is known before its download; a user's, only once it is read.
    if settings.data in NAMED_SOURCES:
        check_counts(settings, peek_shape(settings.data, settings.image_size))
    dataset = read_data(settings)
    genotype = given_genotype(settings)
    require_smallest_to_fit(settings, dataset, genotype)
    settings = fit_batch_sizes(settings, given, dataset.shape, memory_of(device))
    with locked(folder):
        if (folder / RUN_FILE).exists():
            raise InputError(f"Another process has just made {folder}. Use another --out.")
        record = {
            "format": FORMAT,
            "settings": values_of(settings),
            "given": given,
            **_file_contents(settings),
            "data": _describe_data(dataset),
            **_environment(device),
            "stages": {stage: {"state": "pending", "seconds": 0.0} for stage in STAGES},
            "models": [],
            "tasks": {},
        }
        context = Context(Run(folder, record))
        context.dataset = dataset
        context.run.save()
        say(f"Run: {folder} ({settings.preset} preset, on {device}). Budget: {settings.budget}.")
        _warn_of_unused_method(given, settings)
        yield context


def _is_foreign(path: Path) -> bool:
    return path.name != LOCK_FILE and not path.name.startswith(".partial-")


def _updated(run: Run, given: Values) -> Context:
    settings = resolve(given, run.settings, run.given)
    if settings.budget != run.settings.budget:
        raise _another_run(run, f"for a budget of {run.settings.budget}, not {settings.budget}")
    side = run.record["data"]["image_size"]
    if settings.image_size not in (None, side):
        raise _another_run(run, f"for an image size of {side}, not {settings.image_size}")
    device = _check_machine(settings)
    dataset = read_data(settings)
    _require_same_data(run, dataset, settings)
    contents = _file_contents(settings, None if given.keys() & {"genotype", "target"} else run)
    if settings != run.settings or any(run.record[key] != value for key, value in contents.items()):
        genotype = from_json(contents["genotype"]) if settings.genotype else None
        require_smallest_to_fit(settings, dataset, genotype)
        if any(
            getattr(settings, k) != getattr(run.settings, k) for k in ("preset", "method", "space")
        ):
            settings = fit_batch_sizes(
                settings, combine(run.given, given), dataset.shape, memory_of(device)
            )
        for stage in run.record["stages"].values():
            stage["state"] = "pending"
    changed = {"settings": values_of(settings), "given": combine(run.given, given), **contents}
    context = Context(Run(run.folder, run.record | changed))
    context.dataset = dataset
    context.run.save()
    say(f"Resuming {run.folder}.")
    _warn_of_unused_method(given, settings)
    return context


def _warn_of_unused_method(given: Values, settings: Settings) -> None:
    if settings.genotype and "method" in given:
        warn("--method does nothing while the run has a genotype. To search, add --genotype none.")


def _file_contents(settings: Settings, run: Run | None = None) -> dict[str, Any]:
    """What the user's files hold. Given `run`, they are taken as unchanged, and may be gone."""
    if run:
        return {key: run.record[key] for key in ("genotype", "target_sha256")}
    genotype = given_genotype(settings)
    latency_model(settings)  # Refuses a file that is no calibration.
    return {
        "genotype": genotype.to_json() if genotype else None,
        "target_sha256": sha256(Path(settings.target)) if settings.target else None,
    }


def _check_machine(settings: Settings) -> torch.device:
    for runtime in settings.profile.runtimes or ():
        if problem := runtime_problem(runtime):
            raise InputError(f"The runtime {runtime} was asked for, but does not work: {problem}")
    return choose_device(settings.device)


def _require_same_data(run: Run, dataset: Dataset, settings: Settings) -> None:
    before, now = run.record["data"], _describe_data(dataset)
    if before["fingerprint"] == now["fingerprint"]:
        return
    differences = [
        f"{key} {before[key]}, not {now[key]}"
        for key in ("image_size", "channels", "images")
        if before[key] != now[key]
    ] + ["other classes"] * (before["classes"] != now["classes"])
    raise _another_run(
        run,
        f"from other data ({run.settings.data}) than is in {settings.data} "
        f"now: {'; '.join(differences) or 'other pixels or labels'}",
    )


def _another_run(run: Run, difference: str) -> InputError:
    return InputError(
        f"{run.folder} was made {difference}. Use another --out, or delete that folder."
    )


def _describe_data(dataset: Dataset) -> dict[str, Any]:
    return {
        "fingerprint": dataset.fingerprint,
        "classes": list(dataset.classes),
        "image_size": dataset.shape.image_size,
        "channels": dataset.shape.channels,
        "images": {name: len(getattr(dataset, name)) for name in ("train", "val", "test")},
    }


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    return versions | {
        name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)
    }


def _environment(device: torch.device) -> dict[str, Any]:
    machine = {
        "platform": platform.platform(),
        "cpu": cpu_name(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
    return {"versions": library_versions(), "machine": machine}
