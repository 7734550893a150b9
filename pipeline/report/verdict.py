"""A report's first lines: what was found, whether it fits, and whether a baseline beats it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from exporters.precisions import MAX_POINTS_LOST, NO_REMEDY
from pipeline.report.ranking import is_close, is_tie
from pipeline.report.results import LATENCY_RUNTIME, Source, is_within, target_name
from pipeline.run_folder import SEARCHED
from pipeline.settings import STOCK
from pipeline.space.cost import Cost, amount
from profiling.runtimes import RUNTIMES

CLEARLY_FASTER = 0.9
"""Latencies closer than this ratio are within the noise of timing."""

Row = dict[Any, Any]


def main_rows(source: Source, table: pd.DataFrame) -> pd.DataFrame:
    """A row a model: on the host's first runtime, in the precision that the budget is about.

    Runs share baselines: a stock one serves all, and a matched one all of its budget and seed.
    """
    settings = source.run.settings
    precision = settings.smallest_precision if settings.max_size else settings.precision[0]
    host = table[table["is_host"] & (table["target"] == target_name(source, source.host))]
    own = (host["run"] == source.label) | host["sha256"].isin(source.hashes) & (
        host["kind"] == "baseline"
    )
    alike = [trial == (settings.budget, settings.space, settings.seed) for trial in host["trial"]]
    shared = (host["kind"] == "baseline") & (
        host["model"].isin(STOCK) | pd.Series(alike, host.index)
    )
    rows: pd.DataFrame = pd.concat([host[own], host[shared]])
    rows = rows[(rows["precision"] == precision) & (rows["runtime"] == rows["runtime"].iloc[0])]
    unique: pd.DataFrame = rows.drop_duplicates("model")
    return unique


def verdict(source: Source, table: pd.DataFrame) -> list[str]:
    rows = main_rows(source, table).to_dict("records")
    ours = next((row for row in rows if row["model"] == SEARCHED), None)
    if ours is None:
        return ["The searched model could not be timed; the notes say why."]
    rivals = [row for row in rows if row["kind"] == "baseline" and pd.notna(row["accuracy"])]
    tested = source.run.record["data"]["images"]["test"]
    wins, comparisons = [], []
    for rival in sorted(rivals, key=lambda row: -row["accuracy"]):
        tie = is_tie(rival["accuracy"], ours["accuracy"], tested)
        ahead = not tie and rival["accuracy"] > ours["accuracy"]
        faster = rival["latency_p50_ms"] < CLEARLY_FASTER * ours["latency_p50_ms"]
        close = is_close(*sorted((rival["accuracy"], ours["accuracy"])))
        figures = f"{rival['accuracy']:.1%}, {rival['latency_p50_ms']:.3g} ms"
        figures += "" if rival["run"] == source.label else f", trained in {rival['run']}"
        fits = is_within(source.run.settings.budget, rival)
        if fits and (ahead or (tie and close and faster)):
            how = "is more accurate" if ahead else "ties on accuracy and is faster"
            wins.append(
                f"A baseline wins: {rival['model']} ({figures}) {how}, within the budget. "
                f"Its file is {rival['run']}/{rival['file']}."
            )
        else:
            how = "ties on accuracy" if tie else "is more accurate" if ahead else "is less accurate"
            if tie and not close:
                how = f"cannot be told from it on only {tested:,} test images"
            how += " but faster" if faster and not (tie or ahead) else ""
            how += "" if fits else ", and is not within the budget"
            comparisons.append(f"{rival['model']} ({figures}) {how}")
    if not rivals:
        compared = ["No baseline was trained to compare its accuracy with."]
    else:
        lead = "Otherwise, " if wins else "No baseline beats it within the budget: "
        compared = [f"{lead}{'; '.join(comparisons)}."] if comparisons else []
    found = [_found(source, ours), _fits(source, ours, table), *_no_better(source, ours, tested)]
    return [*wins, *found, *compared]


def _found(source: Source, ours: Row) -> str:
    settings, plan = source.run.settings, source.plan["plan"]
    origin = {"random": "A random cell"}.get(settings.method, f"The {settings.method} search")
    return (
        f"{'The given genotype' if settings.genotype else origin} gave a network of "
        f"{plan['cells']} cells x {plan['channels']} channels with {ours['params']:,} parameters. "
        f"In {ours['precision']} it scores {ours['accuracy']:.1%} on the test split "
        f"({ours['accuracy_low']:.1%} to {ours['accuracy_high']:.1%}) and takes "
        f"{ours['latency_p50_ms']:.3g} ms an image on {ours['hardware']}."
    )


def _fits(source: Source, ours: Row, table: pd.DataFrame) -> str:
    budget = source.run.settings.budget
    if not budget.limits:
        return "No budget was set."
    timed = table[
        (table["run"] == source.label)
        & (table["model"] == SEARCHED)
        & (table["precision"] == "fp32")
        & (table["runtime"] == LATENCY_RUNTIME)
        & table["limited"]
    ]["latency_p50_ms"]
    latency = timed.iloc[0] if len(timed) else source.plan["expected"]["latency_ms"]
    cost = Cost(ours["params"], ours["macs"], ours["file_bytes"], latency)
    uses = [
        f"{amount(quantity, getattr(cost, quantity)).split()[0]} of {amount(quantity, limit)}"
        for quantity, limit in budget.limits.items()
    ]
    line = (
        f"It {'fits' if budget.usage(cost) <= 1 else 'does NOT fit'} the budget: {', '.join(uses)}."
    )
    if budget.latency_ms and not len(timed):
        line += (
            f" That latency is predicted for {source.plan.get('target') or 'this machine'}, not "
            "measured: benchmark the bundle there, and pass the file to --measurements."
        )
    return line


def _no_better(source: Source, ours: Row, tested: int) -> Iterator[str]:
    counts: Counter[int] = Counter()
    for label, _, count in source.metrics[SEARCHED]["files"][ours["precision"]]["confusion"]:
        counts[label] += count
    ((label, count),) = counts.most_common(1)
    if ours["accuracy"] <= count / tested or is_tie(ours["accuracy"], count / tested, tested):
        name = source.run.record["data"]["classes"][label]
        yield (
            f"On {tested:,} test images, it is not clearly better than always naming the commonest "
            f"class, {name} ({count / tested:.1%})."
        )


def notes(sources: Sequence[Source], extra: Sequence[dict[str, Any]]) -> list[str]:
    """What is missing from the table or needs care, and how to mend it."""
    return list(dict.fromkeys(note for source in sources for note in _notes(source, extra)))


def _notes(source: Source, extra: Sequence[dict[str, Any]]) -> Iterator[str]:
    settings = source.run.settings
    if settings.preset == "smoke":
        yield "The smoke preset only proves the install. Its accuracy means little."
    if untrained := [name for name, model in source.metrics.items() if not model["training"]]:
        yield (
            f"Timed but not trained, so without accuracy: {', '.join(untrained)}. "
            "To train them, add --set train.stock_baselines_up_to=none."
        )
    for name in settings.baselines:
        if name not in source.metrics:
            yield f"{name} is left out: even its smallest is over the budget of {settings.budget}."
    for name, model in source.metrics.items():
        int8 = model["files"].get("int8", {})
        if int8.get("points_lost", 0) > MAX_POINTS_LOST:
            remedy = int8["remedy"]
            yield (
                f"In int8, {name} loses {int8['points_lost']:.1f} points on validation data, "
                f"{'and no remedy helped' if remedy == NO_REMEDY else f'even with {remedy}'}."
            )
        elif int8.get("remedy", NO_REMEDY) != NO_REMEDY:
            yield f"In int8, {name} needed a remedy to keep its accuracy: {int8['remedy']}."
    missing: dict[str, list[str]] = {}
    for runtime, reason in source.host.get("missing_runtimes", {}).items():
        missing.setdefault(reason, []).append(runtime)
    for reason, runtimes in missing.items():
        yield f"There are no rows for {', '.join(runtimes)} from the host. {reason}"
    engines = source.host.get("engines", {})
    for reason in dict.fromkeys(filter(None, engines.values())):
        failed = ", ".join(precision for precision in engines if engines[precision] == reason)
        yield f"The bundle has no TensorRT engine for {failed}. {reason}"
    ran_on_gpu = any(RUNTIMES[row["runtime"]].on_gpu for row in source.host["rows"])
    if None in engines.values() and not ran_on_gpu:
        yield "The bundle's TensorRT engines were built without a GPU, and have not been run."
    for timings in (source.host, *source.devices, *extra):
        for failure in timings["failures"]:
            where = f"{failure['runtime']} on {target_name(source, timings)}"
            yield f"{failure['file']} could not be timed with {where}: {failure['reason']}"
    for timings in source.devices:
        if not any(row["sha256"] in source.hashes for row in timings["rows"]):
            yield f"Measurements from {timings['target']} are of an earlier model: left out."
