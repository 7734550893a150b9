"""What the stages of an open run share."""

import hashlib
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.config.schema import Settings
from pipeline.console import info, warn
from pipeline.data.dataset import Dataset, Photos, Split
from pipeline.data.identity import Seen
from pipeline.data.load import load_dataset, photo_size
from pipeline.data.photos import load_photos
from pipeline.data.resizing import decoded_again, resampled
from pipeline.data.sources.listing import some
from pipeline.networks.family import DesignSpec
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import SearchSpace
from pipeline.store.environment import environment
from pipeline.store.folder import Run
from pipeline.store.inputs import Decoding, Inputs, MorePhotos, Pricing, SearchedSpace, Training
from pipeline.targets.target import Target
from pipeline.training.compute import Compute, choose_device
from profiling.errors import InputError
from profiling.images import ImageSize

SKIPPED_TO_NAME = 20
CLASSES_TO_NAME = 100
UNKNOWN_HELD_OUT_SHARE, MOST_UNKNOWN_HELD_OUT = 0.2, 1000


@dataclass(frozen=True)
class OtherPhotos:
    unlabelled: Photos | None
    unknown: Photos | None
    unknown_held_out: Photos | None
    warnings: list[str]


@dataclass
class Context:
    """The data and the device are opened only when some task needs them."""

    run: Run

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @property
    def target(self) -> Target:
        return self.run.setup.target

    @property
    def macro(self) -> MacroArchitecture | None:
        return None

    @property
    def space(self) -> SearchSpace:
        return self.run.setup.space.within(self.macro)

    def within(self, macro: MacroArchitecture | None) -> "Context":
        """The same run, with its images at an outline's size."""
        return _Outlined(self.run, self, macro) if macro else self

    def of(self, model: str) -> "Context":
        return self.within(self.run.macro(model))

    def test_at(self, size: ImageSize) -> Split:
        """Read as a device reads them, which the `dataset` of an outline's are not quite."""
        return decoded_again(self.dataset.test, size, f"{self.settings.data} test")

    @property
    def test(self) -> Split:
        return self.test_at(self.dataset.shape.size)

    @cached_property
    def photo_size(self) -> ImageSize:
        return photo_size(self.settings.source)

    @property
    def spec(self) -> DesignSpec:
        return self.run.setup.spec(self.dataset.shape)

    @cached_property
    def dataset(self) -> Dataset:
        dataset = read_data(self.settings, self.run.seen_earlier())
        require_same_data(self.run, dataset, self.settings)
        return dataset

    @cached_property
    def photos(self) -> OtherPhotos:
        if not (self.settings.unlabelled or self.settings.unknown):
            return OtherPhotos(None, None, None, [])
        return read_photos(self.settings, self.dataset)

    @property
    def photo_inputs(self) -> MorePhotos:
        def hashed(photos: Photos | None) -> str | None:
            return hashlib.sha256(photos.digests.tobytes()).hexdigest() if photos else None

        photos = self.photos
        return MorePhotos(
            self.settings.teacher_side, hashed(photos.unlabelled), hashed(photos.unknown)
        )

    def require_same_data(self) -> None:
        """For a stage that had nothing to do, and so may not have looked."""
        _ = self.dataset

    @cached_property
    def compute(self) -> Compute:
        compute = Compute(choose_device(self.settings.device), self.settings.compute)
        compute.prepare()
        self.run.record |= environment(compute.device)
        return compute

    @property
    def pricing(self) -> Pricing:
        settings = self.settings
        return Pricing(
            settings.runtime,
            self.target.sized_file if settings.max_size or settings.max_ram else None,
            self.run.record["target_sha256"],
            settings.budget_precision,
            settings.board if settings.max_ram or settings.max_latency else None,
            settings.profile.threads if settings.max_latency and not settings.target else None,
        )

    @property
    def decoding(self) -> Decoding:
        settings = self.settings
        searched_space = SearchedSpace(
            settings.space,
            settings.pretrained,
            settings.cells,
            settings.channels,
            settings.plan,
            self.pricing,
        )
        return Decoding(searched_space, settings.plan, settings.search.convolution_share)

    def training(self, origin: Inputs) -> Training:
        """The inputs of training the network that `origin` decides."""
        settings = self.settings
        recipes = settings.seed, settings.train, settings.augment
        return Training(origin, *recipes, settings.teacher, self.photo_inputs)


@dataclass
class _Outlined(Context):
    """Whatever their number, larger sizes are resampled from one more decoding."""

    whole: Context
    own: MacroArchitecture

    @property
    def macro(self) -> MacroArchitecture:
        return self.own

    def within(self, macro: MacroArchitecture | None) -> Context:
        return self.whole.within(macro)

    def test_at(self, size: ImageSize) -> Split:
        return self.whole.test_at(size)

    @property
    def spec(self) -> DesignSpec:
        return self.run.setup.spec(self.run.shape.at(self.own.size))

    @cached_property
    def compute(self) -> Compute:
        return self.whole.compute

    @cached_property
    def dataset(self) -> Dataset:
        whole = self.whole.dataset
        train, val = (self._resized(getattr(whole, name), name) for name in ("train", "val"))
        return replace(whole, train=train, val=val, test=resampled(whole.test, self.own.size))

    @cached_property
    def photos(self) -> OtherPhotos:
        def resized(photos: Photos | None, name: str) -> Photos | None:
            return photos and replace(photos, split=self._resized(photos.split, name))

        whole = self.whole.photos
        return OtherPhotos(
            resized(whole.unlabelled, "unlabelled"),
            resized(whole.unknown, "unknown"),
            resized(whole.unknown_held_out, "unknown"),
            whole.warnings,
        )

    def _resized(self, split: Split, name: str) -> Split:
        if self.own.size.pixels > self.run.shape.size.pixels:
            largest = self.run.setup.space.largest_input(self.whole.photo_size)
            split = decoded_again(split, largest, f"{self.settings.data} {name}")
        return resampled(split, self.own.size)


def read_data(settings: Settings, seen: Seen | None) -> Dataset:
    dataset = load_dataset(settings.source, settings.image_size, seen)
    shape = dataset.shape
    info(
        f"Data: {shape.classes} classes; {len(dataset.train):,} training, {len(dataset.val):,} "
        f"validation and {len(dataset.test):,} test images of {shape.size}x{shape.channels}."
    )
    info(f"Classes: {some(dataset.classes, CLASSES_TO_NAME)}.")
    if settings.corrections and dataset.provenance:
        info(f"Labels: from {dataset.provenance.labels_from}.")
    for skipped in dataset.skipped[:SKIPPED_TO_NAME]:
        warn(f"Skipped {skipped.path}: {skipped.reason}")
    if len(dataset.skipped) > SKIPPED_TO_NAME:
        warn(f"{len(dataset.skipped):,} images were skipped in all; `pipeline data` lists them.")
    for warning in dataset.warnings:
        warn(warning)
    return dataset


def read_photos(settings: Settings, dataset: Dataset) -> OtherPhotos:
    found: dict[str, Photos] = {}
    warnings: list[str] = []
    for key, place in (("unlabelled", settings.unlabelled), ("unknown", settings.unknown)):
        if place is not None:
            found[key], own = load_photos(f"--{key}", place, dataset, settings.corrections)
            info(f"{key.capitalize()}: {len(found[key]):,} photos.")
            warnings += own
    unlabelled, unknown = found.get("unlabelled"), found.get("unknown")
    if unlabelled and unknown:
        unlabelled = unlabelled[~np.isin(unlabelled.digests, unknown.digests)]
        if not unlabelled:
            raise InputError("Every photo of --unlabelled is in --unknown, and so of no class.")
    count = min(MOST_UNKNOWN_HELD_OUT, int(UNKNOWN_HELD_OUT_SHARE * len(unknown or ())))
    if unknown and not count:
        warnings.append("--unknown has too few photos to hold any out, so they are not scored.")
    for warning in warnings:
        warn(warning)
    return OtherPhotos(
        unlabelled, unknown and unknown[count:], unknown and unknown[:count], warnings
    )


def describe_data(dataset: Dataset) -> dict[str, Any]:
    return {
        "fingerprint": dataset.fingerprint,
        "classes": list(dataset.classes),
        **dataset.shape.size.json_keys(),
        "channels": dataset.shape.channels,
        "value_range": dataset.value_range,
        "training_counts": np.bincount(
            dataset.train.labels, minlength=len(dataset.classes)
        ).tolist(),
        "images": {name: len(getattr(dataset, name)) for name in ("train", "val", "test")},
    }


def require_same_data(run: Run, dataset: Dataset, settings: Settings) -> None:
    before, now = run.record["data"], describe_data(dataset)
    if before["fingerprint"] == now["fingerprint"]:
        return
    differences = [
        f"{key} {before[key]}, not {now[key]}"
        for key in ("image_height", "image_width", "channels", "images")
        if before[key] != now[key]
    ] + ([] if before["classes"] == now["classes"] else ["other classes"])
    command = shlex.join(["pipeline", "run", "--from", str(run.folder), "--data", settings.data])
    if settings.corrections:
        differences.append("or its corrections have changed")
        command += " " + shlex.join(["--corrections", settings.corrections])
    raise InputError(
        f"{run.folder} was made from other data ({run.settings.data}) than is in {settings.data} "
        f"now: {'; '.join(differences) or 'other pixels or labels'}. To go on from its weights "
        f"with these images: {command}. To start afresh, use another --out."
    )


def another_run(run: Run, difference: str) -> InputError:
    return InputError(
        f"{run.folder} was made {difference}. Use another --out, or delete that folder."
    )
