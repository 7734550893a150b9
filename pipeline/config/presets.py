"""Define the presets. Each one lists only the values that differ from the defaults in `schema`."""

from pipeline.config.schema import PARTIAL_CHANNELS, Values

_MATCHED = "resnet-matched", "shufflenet-matched"
_STOCK = "resnet18", "resnet50", "resnet101", "shufflenet_v2_x0_5", "shufflenet_v2_x2_0"

_SMOKE: Values = {
    "baselines": ("resnet18", "shufflenet_v2_x0_5"),
    "plan.feature_size": 16,
    "plan.channels_per_cell": 10.0,
    "plan.max_cells": 8,
    "search.cells": 3,
    "search.channels": 8,
    "search.steps": 4,
    "search.batch_size": 8,
    "train.steps": 12,
    "train.batch_size": 16,
    "train.validations": 1,
    "train.stock_baselines_up_to": 1_000_000,
    "profile.seconds": 0.1,
    "profile.untrained_precisions": False,
}

_QUICK: Values = {
    "baselines": (*_MATCHED, *_STOCK),
    "plan.feature_size": 16,
    "plan.channels_per_cell": 10.0,
    "plan.max_cells": 8,
    "search.cells": 3,
    "search.channels": 8,
    "search.steps": 300,
    "search.batch_size": 32,
    "search.finalists": 4,
    "search.outlines": 8,
    "compute.spare_core": True,
    "train.steps": 600,
    "train.validations": 3,
    "train.stock_baselines_up_to": 0,
    "profile.seconds": 0.25,
    "profile.untrained_precisions": False,
}

_QUICK_EDGE: Values = {
    "search.channels": 16,
    "search.steps": 120,
    "train.steps": 1200,
    "train.learning_rate": 0.05,
    "train.weight_decay": 0.03,
    "train.label_smoothing": 0.1,
}

_BRIEF_SEARCH: Values = {"search.finalists": 2, "search.trial_share": 0.08}
"""If only parameters or file size are limited, all sensible networks score about the same."""
_LONG_TUNING: Values = {
    "train.steps": 2400,
    "train.epochs": 30.0,
    "train.min_steps": 1200,
    "search.trial_share": 0.1,
}
"""Under a limit on MACs, latency or RAM, steps are quick, and a pruned network needs more."""
_LABELS_FOR_A_BRIEF_SEARCH, _FINALISTS_IF_FEW = 300, 4
"""With fewer labels than this, networks of one size can differ by several points."""
THUMBNAIL_SIDE = 32
_STEPS_UP_TO_SIDE = {"edge": (THUMBNAIL_SIDE, 2400), "pretrained": (64, 3600)}
"""For each space, the largest input at which a step is cheap, and the steps that `quick` then runs
on a large set. With its usual steps, it would see too few of the images."""

_STANDARD: Values = {
    "baselines": ("unsearched", *_MATCHED, *_STOCK),
    "search.cells": 5,
    "search.steps": 1500,
    "search.finalists": 4,
    "search.outlines": 8,
    "search.batch_size": 128,
    "train.epochs": 60.0,
    "train.steps": 12_000,
    "train.min_steps": 2000,
    "train.batch_size": 256,
    "train.validations": 10,
    "train.stock_baselines_up_to": 12_000_000,
    "profile.seconds": 1.0,
}


FIELD_AUGMENTATIONS = (
    *("zoom", "turn", "sharpness", "resize_filter", "noise"),
    *("contrast", "white_balance", "exposure", "outliers"),
)
"""The switches in `augment` that prepare a model for a real camera."""

_PRETRAINED: Values = {
    "search.learning_rate": 0.005,
    "search.alpha_warmup": 0.3,
    "search.alpha_learning_rate": 0.01,
    "search.penalty": 1e-5,
    "augment.crop": 0,
    "augment.cutout": 0,
    "train.label_smoothing": 0.1,
}
_PRETRAINED_BY_PRESET: dict[str, Values] = {
    "smoke": {"plan.image_side": 32},
    "quick": {
        "plan.image_side": 152,
        "search.steps": 100,
        "search.finalists": 2,
        "search.batch_size": 16,
        "train.steps": 1200,
        "train.batch_size": 32,
        "train.frozen_stride": 2,
        "train.early_scale": 0.55,
        "train.early_scale_from": 30_000_000,
        "compute.spare_core": False,  # These operations are large enough to use every core.
    },
    "standard": {
        "plan.image_side": 192,
        "search.steps": 300,
        "search.batch_size": 64,
        "train.steps": 6000,
        "train.batch_size": 64,
    },
}


def _paper_recipe(section: str) -> Values:
    recipe = {
        "optimiser": "sgd",
        "learning_rate": 0.025,
        "schedule": "cosine",
        "warmup": 0.0,
        "weight_decay": 3e-4,
        "gradient_clip": 5.0,
    }
    return {f"{section}.{name}": value for name, value in recipe.items()}


_PAPER: Values = {
    **_paper_recipe("search"),
    **_paper_recipe("train"),
    "baselines": _STOCK,
    "cells": 20,
    "channels": 36,
    "seed": 1001,
    "plan.fill": False,
    "search.epochs": 50.0,
    "search.batch_size": 128,
    "search.weight_share": 0.8,
    "search.alpha_warmup": 1 / 50,
    "search.alpha_learning_rate": 3e-4,
    "search.convolution_share": 0.0,
    "train.epochs": 600.0,
    "train.batch_size": 96,
    "train.drop_path": 0.2,
    "train.label_smoothing": 0.0,
    "train.weight_averaging": 0.0,
    "train.validations": 600,
    "augment.crop": 4,
    "augment.cutout": 0,
}

_PAPER_PARTIAL_CHANNELS: Values = {
    "search.learning_rate": 0.1,
    "search.batch_size": 256,
    "search.weight_share": 0.5,
    "search.alpha_warmup": 15 / 50,
    "search.alpha_learning_rate": 6e-4,
    "augment.cutout": 16,
}

PRESETS = {"smoke": _SMOKE, "quick": _QUICK, "standard": _STANDARD, "paper": _PAPER}
TEACHER_SIDES = {"smoke": 56, "quick": 168, "standard": 224, "paper": 224}


def preset_values(preset: str, method: str, space: str, options: Values, field: bool) -> Values:
    """A preset's defaults for this method, space and budget. `field` turns on augmentation for a
    real camera.
    """
    values: Values = PRESETS[preset] | {f"augment.{name}": field for name in FIELD_AUGMENTATIONS}
    if preset != "paper":
        values |= {"train.calibrate": True, "train.validation_margin": 2.0}
    elif method in PARTIAL_CHANNELS:
        values |= _PAPER_PARTIAL_CHANNELS
    if preset == "quick" and space == "edge":
        # Augmentation for a camera slows learning down, so it gets more training steps.
        values |= _QUICK_EDGE | ({"train.steps": 1800} if field else {})
    if space == "pretrained":
        values |= _PRETRAINED | _PRETRAINED_BY_PRESET.get(preset, {})
        values["baselines"] = (*values["baselines"], "source")
    if preset == "quick" and not limits_pixels(options):
        values |= _BRIEF_SEARCH
    elif preset == "quick" and space == "pretrained":
        values |= _LONG_TUNING | ({"plan.image_side": 176} if options.get("max_ram") else {})
    return values


def for_few_labels(preset: str, space: str, options: Values, labels: int) -> Values:
    is_brief = (preset, space) == ("quick", "pretrained") and not limits_pixels(options)
    are_few = 0 < labels < _LABELS_FOR_A_BRIEF_SEARCH
    return {"search.finalists": _FINALISTS_IF_FEW} if is_brief and are_few else {}


def for_many_images(preset: str, space: str, image_side: float) -> dict[str, int]:
    largest_side, steps = _STEPS_UP_TO_SIDE.get(space, (0, 0))
    return {"train.steps": steps} if preset == "quick" and image_side <= largest_side else {}


def limits_pixels(options: Values) -> bool:
    """Whether the budget has a limit that a smaller input helps to meet."""
    return any(options.get(limit) for limit in ("max_latency", "max_macs", "max_ram"))
