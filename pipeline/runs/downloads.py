"""The networks that a run takes from outside: which can be had, and doing without the others."""

from dataclasses import replace

from pipeline.config.given import changed
from pipeline.config.kinds import ANY_SOURCE, DEFAULT_TEACHER, FORMER_SOURCE, SOURCES
from pipeline.config.schema import Settings, Values
from pipeline.console import warn
from pipeline.data.load import photo_size
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.runs.setup import Setup
from profiling.errors import InputError

MOST_PHOTOS_TAUGHT = {"quick": 3000, "standard": 100_000}
"""Unasked. With more labels a teacher adds less, and on a CPU outlasts the training."""


def with_source(
    given: Values, setup: Setup, before: Settings | None
) -> tuple[Values, Setup, list[str]]:
    """For `--pretrained` alone, the run's own sources or those that can be had; and warnings."""
    if given.get("pretrained") != ANY_SOURCE:
        return given, setup, []
    missing: list[str] = []
    if before and before.pretrained in (*SOURCES, FORMER_SOURCE):
        names = [str(before.pretrained), *setup.settings.other_sources]
    else:
        # The later ones do less work a weight. Where work is free they begin ahead, and end behind.
        has_a_choice = setup.has_macros and setup.settings.budget.on_pixels.limits
        names, missing = _available(len(SOURCES) if has_a_choice else 1)
    warnings = [
        f"{name} could not be downloaded, so this run uses {' and '.join(names)}."
        for name in missing
    ]
    for warning in warnings:
        warn(warning)
    chosen = {"pretrained": names[0], "other_sources": given.get("other_sources", tuple(names[1:]))}
    return given | chosen, replace(setup, settings=changed(setup.settings, chosen)), warnings


def _available(wanted: int) -> tuple[list[str], list[str]]:
    """The first sources that can be had, and those that were passed over."""
    names: list[str] = []
    missing: list[str] = []
    for name in SOURCES:
        if len(names) < wanted:
            (names if _can_be_had(name) else missing).append(name)
    if names or _can_be_had(FORMER_SOURCE):
        return names or [FORMER_SOURCE], missing
    return [SOURCES[0]], []  # It is refused when it is fetched.


def wants_teacher(given: Values, settings: Settings, labelled: int) -> bool:
    """`--pretrained` alone has one, where it gains for its time."""
    is_alone = given.get("pretrained") == ANY_SOURCE and "teacher" not in given
    is_own = settings.data not in NAMED_SOURCES and not (settings.teacher or settings.from_run)
    return is_alone and is_own and labelled <= MOST_PHOTOS_TAUGHT.get(settings.preset, 0)


def default_teacher(warnings: list[str]) -> str | None:
    """If it cannot be had, that is added to `warnings`."""
    if _can_be_had(DEFAULT_TEACHER):
        return DEFAULT_TEACHER
    warnings.append(
        f"The teacher, {DEFAULT_TEACHER}, could not be downloaded, so the run goes without one and "
        "may score a point or two less. With a network, add --teacher."
    )
    warn(warnings[-1])
    return None


def fetch(setup: Setup, before: Settings | None) -> None:
    """Refuse now a network that cannot be had, or cannot teach."""
    settings = setup.settings
    setup.space.fetch()
    if settings.frozen_teacher and settings.teacher != (before and before.teacher):
        from pipeline.networks.pretrained.hub import TimmModel  # timm takes seconds to import.
        from pipeline.teacher.network import extractor

        source = TimmModel.named(settings.frozen_teacher)
        extractor(source, photo_size(settings.source), settings.teacher_side or 0)


def _can_be_had(name: str) -> bool:
    from pipeline.networks.pretrained.hub import TimmModel

    try:
        TimmModel.named(name).weights_file()
    except InputError:
        return False
    return True
