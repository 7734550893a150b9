"""Fitting the default augmentation to a user's own images, once, when a run is made."""

from pipeline.config.given import changed
from pipeline.config.presets import PLAIN_STEPS
from pipeline.config.schema import Settings, Values
from pipeline.console import info
from pipeline.data.augment.camera import CHANGES
from pipeline.data.dataset import Dataset
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.report.headline import left_out_in_words
from pipeline.training.augmentation_ablation import SUSPECTS, label_destroying

THUMBNAIL_SIDE = 32
FEW_EPOCHS = 5
_LENGTH = {"train.steps", "train.epochs", "from_run"}


def fit_augmentation(
    settings: Settings, given: Values, dataset: Dataset
) -> tuple[Settings, list[str]]:
    """The settings, and the defaults that were left out because they destroy labels."""
    if settings.data in NAMED_SOURCES or settings.preset in ("smoke", "paper"):
        return settings, []
    images, recipe = len(dataset.train), settings.train
    epochs = recipe.total_steps(images) * recipe.batch_size / images
    if dataset.shape.size.side <= THUMBNAIL_SIDE and epochs < FEW_EPOCHS:
        # Not a camera's, and seen too few times for the slower learning to pay.
        settings = _without(
            settings, [n for n in (*CHANGES, "outliers") if f"augment.{n}" not in given]
        )
        if (settings.preset, settings.space) == ("quick", "edge") and not given.keys() & _LENGTH:
            settings = changed(settings, {"train.steps": PLAIN_STEPS})
    suspects = [n for n in SUSPECTS if getattr(settings.augment, n) and f"augment.{n}" not in given]
    left_out = label_destroying(dataset, suspects) if suspects else []
    for name in left_out:
        info(left_out_in_words(name))
    return _without(settings, left_out), left_out


def _without(settings: Settings, names: list[str]) -> Settings:
    return changed(settings, {f"augment.{name}": False for name in names})
