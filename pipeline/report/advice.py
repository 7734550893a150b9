"""Advice on what to do next, the most urgent first. Each step rests on a measurement of the run."""

import math
import shlex
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from pipeline.audit.for_advice import POOR
from pipeline.config.schema import SEARCHED
from pipeline.data.manifest import RARE
from pipeline.data.sources.listing import some
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.report.finished import FinishedRun
from pipeline.tasks.intervals import is_tie

MOST_STEPS = 3
FAR_AHEAD = 0.04
"""The teacher is far ahead if its accuracy is this much higher than the model's."""
GAP_CLOSED = 0.25
"""Doubling the budget closes about this share of the gap to the teacher. See docs/results.md."""
STILL_RISING = 0.015
FEW_PHOTOS = 1000
"""With fewer photos than this to learn from, adding photos helps more than a larger budget."""
FEW_OF_A_CLASS = 15
FEW_EPOCHS, LAST_RISE = 10, 0.02
LEAKED_SHARE = 0.01
SMALL_SET = 10_000


def next_steps(run: FinishedRun) -> list[str]:
    return list(islice((step for advise in _ADVICE for step in advise(run)), MOST_STEPS))


def is_near_chance(run: FinishedRun) -> bool:
    """Whether the model is hardly better than one that does not look at the image."""
    score, images, chance = run.shipped[run.metric.key], run.metric.images, run.metric.chance
    return bool(score <= chance + 0.1 * (1 - chance) or is_tie(score, chance, images))


def _command(run: FinishedRun, name: str, *more: str) -> str:
    source = run.settings.source
    return f"`{shlex.join(['pipeline', name, source.place, *source.options, *more])}`"


def _is_own(run: FinishedRun) -> bool:
    return run.settings.data not in NAMED_SOURCES


def _teacher_in_use(run: FinishedRun) -> dict[str, Any]:
    """A teacher that is no better than the model says nothing about what the model could reach."""
    return run.teacher if run.teacher and run.teacher.get("weight") != 0 else {}


def _preset(run: FinishedRun) -> Iterator[str]:
    if run.settings.preset == "smoke":
        yield "For a usable model, run again with --preset quick, or with standard on a GPU."


def _leaks(run: FinishedRun) -> Iterator[str]:
    if (count := run.data.leaked_test_images) >= LEAKED_SHARE * run.tested:
        yield (
            f"Mend the splits: {count:,} of {run.tested:,} test images share a scene or a group "
            f"with a training image, so the score may be too high."
            + f" {_command(run, 'audit')} shows the photos that look alike."
            * run.task.can_be_audited
        )


def _suspects(run: FinishedRun) -> Iterator[str]:
    if (teacher := run.teacher) and (suspects := teacher.get("suspects")):
        yield (
            f"Check the labels: the teacher doubts {teacher['suspect_count']:,} "
            f"of them, such as {', '.join(suspects)}. {_command(run, 'label')} shows each under "
            "Review, for you to confirm or correct."
        )


def _labels(run: FinishedRun) -> Iterator[str]:
    teacher = _teacher_in_use(run)
    if (half := teacher.get("accuracy_on_half")) is None:
        return
    if (whole := teacher["cross_validated_accuracy"]) < POOR and whole - half >= STILL_RISING:
        photos = run.settings.unlabelled or "PHOTOS"
        yield (
            f"Label more photos: even the teacher scores only {whole:.1%}, and more labels still "
            f"help, since it scores {half:.1%} with half of them. It is weakest on "
            f"{some(teacher['weakest'])}. {_command(run, 'label', '--unlabelled', photos)} "
            "shows the photos that are most worth labelling."
        )


def _gap(run: FinishedRun) -> Iterator[str]:
    teacher, is_pretrained = _teacher_in_use(run), run.models[SEARCHED].network.origin
    # Cross-validation is too hopeful where photos come in families, so both scores must be ahead.
    score = min(teacher.get("cross_validated_accuracy", 0), teacher.get("held_out_score", 1))
    ahead = score - run.shipped[run.metric.key]
    if ahead < FAR_AHEAD or run.settings.preset == "smoke" or not is_pretrained:
        return
    lead = f"the teacher is {100 * ahead:.0f} points ahead of the model"
    if (photos := run.data.images["train"] + teacher["unlabelled"]) < FEW_PHOTOS:
        yield (
            f"Add more photos with --unlabelled, which needs no labels: {lead}, but had only "
            f"{photos:,} photos to teach it with."
        )
    if run.settings.budget.limits:
        yield (
            f"Raise the budget if you can: {lead}, so the labels are not the limit. Twice the "
            f"budget would probably gain about {max(1, round(100 * GAP_CLOSED * ahead))} of them."
        )


def _from_scratch(run: FinishedRun) -> Iterator[str]:
    count, accuracy = run.data.images["train"], run.shipped["accuracy"]
    if _is_own(run) and not run.settings.pretrained and count < SMALL_SET and accuracy < 0.95:
        yield (
            f"Add --pretrained: this model was trained from scratch on only {count:,} images, and "
            f"scores {accuracy:.1%}. On sets this small, a backbone has added eight to ten points."
        )


def _small_classes(run: FinishedRun) -> Iterator[str]:
    counts = dict(zip(run.data.classes, run.data.training_counts, strict=False))
    least = max(FEW_OF_A_CLASS, RARE * max(counts.values(), default=0))
    if few := [name for name in sorted(counts, key=counts.__getitem__) if counts[name] < least]:
        named = some(f"{name} ({counts[name]})" for name in few)
        yield f"Add photos of the classes that have too few examples to train on: {named}."


def _schedule(run: FinishedRun) -> Iterator[str]:
    training, recipe = run.models[SEARCHED].training or {}, run.settings.train
    score = (
        f"validation {run.task.score_name}" if run.val_is_labelled else "agreement with the teacher"
    )
    if len(curve := training.get("val_curve", ())) < 2 or run.settings.preset == "smoke":
        return
    epochs = training["steps"] * recipe.batch_size / run.data.images["train"]
    (_, before), (steps, last) = curve[-2:]
    noise = math.sqrt(last * (1 - last) / run.data.images["val"])
    if epochs < FEW_EPOCHS and last - before >= max(LAST_RISE, noise):
        longer = f"--set train.steps={2 * steps}{' --set train.epochs=none' * bool(recipe.epochs)}"
        yield (
            f"Train for longer, with {longer}: after {epochs:.1f} passes over "
            f"the images, {score} was still rising, from {before:.1%} to {last:.1%}."
        )


def _unexplained(run: FinishedRun) -> Iterator[str]:
    if _is_own(run) and run.settings.preset != "smoke" and is_near_chance(run):
        yield (
            "Check that the photos show their classes: the model is near chance."
            + f" {_command(run, 'audit')} says whether a far larger network can tell them apart."
            * run.task.can_be_audited
        )


_ADVICE: tuple[Callable[[FinishedRun], Iterator[str]], ...] = (
    *(_preset, _leaks, _unexplained, _suspects, _from_scratch),
    *(_labels, _gap, _small_classes, _schedule),
)
