"""The report's notes, which say what is missing or needs care, and what to do about it."""

from collections.abc import Iterator, Sequence

from pipeline.report.finished import FinishedRun, Timings
from pipeline.report.results import device_name
from pipeline.targets.eight_bit import MAX_POINTS_LOST, NO_REMEDY
from profiling.runtimes.registry import RUNTIMES


def notes(runs: Sequence[FinishedRun], extra: Sequence[Timings]) -> list[str]:
    """If there are several runs, a note that does not hold for all of them names its run."""
    each = {run.label: list(_notes(run, extra)) for run in runs}
    said = (
        note if all(note in own for own in each.values()) else f"{label}: {note}"
        for label in each
        for note in each[label]
    )
    return list(dict.fromkeys(said))


def _notes(run: FinishedRun, extra: Sequence[Timings]) -> Iterator[str]:
    settings = run.settings
    if settings.preset == "smoke":
        yield "The smoke preset only tests the install, so its accuracy means little."
    untrained = {name: model for name, model in run.models.items() if not model.training}
    if stock := [name for name, model in untrained.items() if not model.network.origin]:
        yield (
            f"These baselines were timed but not trained, so have no accuracy: {', '.join(stock)}. "
            "To train them, add --set train.stock_baselines_up_to=none."
        )
    for name, model in untrained.items():
        if origin := model.network.origin:
            yield f"The {name} row is the whole backbone, {origin.name}, timed but not trained."
    for name in settings.baselines:
        if name not in run.models:
            yield f"{name} is left out, because even its smallest form is over {settings.budget}."
    yield from run.target_notes
    for name, model in run.models.items():
        for key, file in model.files.items():
            remedy = file.get("remedy", NO_REMEDY)
            if file.get("points_lost", 0) > MAX_POINTS_LOST:
                yield (
                    f"In {key}, {name} loses {file['points_lost']:.1f} points on validation data, "
                    f"{'and no remedy helped' if remedy == NO_REMEDY else f'even with {remedy}'}."
                )
            elif remedy != NO_REMEDY:
                yield f"In {key}, {name} needed a remedy to keep its accuracy: {remedy}."
    has_gpu = bool(run.machine["gpu"] or run.host.get("gpu"))
    missing: dict[str, list[str]] = {}
    for runtime, reason in run.host.get("missing_runtimes", {}).items():
        if has_gpu or runtime not in RUNTIMES or not RUNTIMES[runtime].on_gpu:
            missing.setdefault(reason, []).append(runtime)
    for reason, runtimes in missing.items():
        yield f"This machine could not time the models on {', '.join(runtimes)}. {reason}"
    engines = run.host.get("engines", {})
    for reason in dict.fromkeys(filter(None, engines.values()) if has_gpu else ()):
        failed = ", ".join(precision for precision in engines if engines[precision] == reason)
        yield f"The bundle has no TensorRT engine for {failed}. {reason}"
    ran_on_gpu = any(RUNTIMES[row["runtime"]].on_gpu for row in run.host["rows"])
    if None in engines.values() and not ran_on_gpu:
        yield "The bundle's TensorRT engines were built without a GPU, and have not been run."
    for timings in (run.host, *run.devices, *extra):
        for failure in timings["failures"]:
            where = f"{failure['runtime']} on {device_name(run, timings)}"
            yield f"{failure['file']} could not be timed with {where}: {failure['reason']}"
    for timings in run.devices:
        if not any(row["sha256"] in run.hashes for row in timings["rows"]):
            yield f"Timings from {timings['target']} are left out, as they are of an earlier model."
