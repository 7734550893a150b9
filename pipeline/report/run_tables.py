"""The tables of a report on runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from pipeline.config.schema import SEARCHED
from pipeline.pages.table import Table, size_in_words
from pipeline.report.finished import FinishedRun, Timings
from pipeline.report.ranking import GROUP
from pipeline.report.results import device_name, shared_metric
from pipeline.report.verdict import main_rows

_RULE = (
    "In each round, the half with the lower loss continues, and so does the first candidate. In "
    "the last round, a near tie goes to the network with clearly fewer MACs. The loss of a smaller "
    "or shallower network is raised a little, because such a network learns faster at first"
)


def _accuracy(row: Any) -> list[str]:
    if pd.isna(row.score):
        return ["", ""]
    interval = f"{100 * row.score_low:.1f}-{100 * row.score_high:.1f}"
    return [f"{100 * row.score:.2f}", interval]


def rankings(runs: Sequence[FinishedRun], table: pd.DataFrame) -> Iterator[Table]:
    """Yield a ranking for each target and runtime, beginning with the budget's runtime."""
    first, more = runs[0].target.runtime, runs[0].findings.columns
    table = table.sort_values("runtime", key=lambda names: names != first, kind="stable")
    header = [
        *("Rank", "Model", "Type", "Input", "Params", "MACs", "File", "RAM"),
        *(shared_metric(runs).heading, "95% range", *(heading for _, heading, _ in more)),
        *("Mean ms", "p50 ms", "p90 ms", "p99 ms", "Fits", "Pareto"),
    ]
    any_pretrained = bool(table["pretrained"].notna().any())
    header += ["Pretrained"] if any_pretrained else []
    for (target, runtime), group in table.groupby(GROUP, sort=False):
        records: list[Any] = list(group.itertuples())
        rows = [
            [
                *(str(row.rank), row.name, row.precision, row.input_size, f"{row.params:,}"),
                *(f"{row.macs / 1e6:.1f}M", size_in_words(row.file_bytes)),
                *(size_in_words(row.ram_bytes), *_accuracy(row)),
                *(
                    "" if pd.isna(row.score) else f"{getattr(row, key):{form}}"
                    for key, _, form in more
                ),
                *(f"{getattr(row, f'latency_{f}_ms'):.3f}" for f in ("mean", "p50", "p90", "p99")),
                *("yes" if row.within_budget else "no", "yes" if row.pareto else ""),
                "no" if pd.isna(row.pretrained) else "yes",
            ][: len(header)]
            for row in records
        ]
        marked = tuple(i for i, row in enumerate(records) if row.model == SEARCHED)
        hardware = ", ".join(name for name in group["hardware"].unique() if name not in str(target))
        title = f"{target}{f' with {hardware}' if hardware else ''}: {runtime}"
        yield Table(title, header, rows, (1, 2), marked)


def over_seeds(runs: Sequence[FinishedRun], table: pd.DataFrame) -> Table:
    """Average each budget and method over its seeds, as the paper's Tables 1 and 3 do."""
    parts = []
    for run in runs:
        settings = run.settings
        rows = main_rows(run, table).dropna(subset="score")
        hours = run.searched_seconds / 3600
        ours = rows["model"] == SEARCHED
        method = "given genotype" if settings.genotype else settings.method
        parts.append(
            rows.assign(
                budget=str(settings.budget),
                method=rows["model"].mask(ours, f"{method} ({settings.space})"),
                hours=pd.Series(hours, rows.index).where(ours),
            )
        )
    every = pd.concat(parts).drop_duplicates(["budget", "method", "sha256"])

    def spread(values: pd.Series, form: str) -> str:
        if values.isna().all():
            return ""
        return f"{values.mean():{form}}" + (f" ± {values.std():{form}}" if len(values) > 1 else "")

    rows_of_text = [
        [
            *(str(budget), str(method), str(len(group)), spread(group["params"], ",.0f")),
            *(spread(100 * group["score"], ".2f"), spread(group["latency_p50_ms"], ".3f")),
            spread(group["hours"], ".3f"),
        ]
        for budget, alike in every.groupby("budget", sort=False)
        for method, group in alike.groupby("method")
    ]
    speed = "p50 ms" if runs[0].target.is_timed_here else "p50 ms on the host"
    header = ["Budget", "Method", "Seeds", "Params", shared_metric(runs).heading, speed, "Hours"]
    return Table("Mean and standard deviation over seeds", header, rows_of_text, (0, 1))


def stage_hours(run: FinishedRun) -> Table:
    seconds = run.stage_seconds | {"all": sum(run.stage_seconds.values())}
    rows = [[name, f"{value / 3600:.3f}", f"{value:,.0f}"] for name, value in seconds.items()]
    title = f"Time taken on {run.machine['gpu'] or run.machine['cpu']}"
    return Table(title, ["Stage", "Hours", "Seconds"], rows)


def trials(run: FinishedRun) -> Iterator[Table]:
    budget = run.settings.budget
    costs: dict[str, Callable[[Any], str]] = {
        "Input": lambda each: each.get("input", str(run.models[SEARCHED].input_size)),
        "Params": lambda each: f"{each['params']:,}",
        "MACs": lambda each: f"{each['macs'] / 1e6:.1f}M",
    }
    if budget.ram_bytes:
        costs["RAM"] = lambda each: size_in_words(n) if (n := each.get("ram_bytes")) else ""
    if budget.latency_ms:
        costs["ms"] = lambda each: f"{ms:.3f}" if (ms := each.get("latency_ms")) else ""
    levels = {
        f"The search's macro-architectures, with predicted costs. {_RULE}": run.macros,
        f"The search's finalists. {_RULE}": run.plan.get("finalists", ()),
    }
    for title, tried in levels.items():
        if len(tried) < 2:
            continue
        steps = list(tried[0]["losses"])
        rows = [
            [
                *(each["origin"], each["network"], *(cost(each) for cost in costs.values())),
                *(f"{each['losses'][n]:.3f}" if n in each["losses"] else "" for n in steps),
                "yes" if each["won"] else "",
            ]
            for each in tried
        ]
        header = ["Candidate", "Network", *costs, *(f"Loss at step {n}" for n in steps), "Won"]
        yield Table(title, header, rows, (0, 1), tuple(i for i, x in enumerate(tried) if x["won"]))


def conditions(runs: Sequence[FinishedRun], extra: Sequence[Timings]) -> Table:
    rows: dict[tuple[str, ...], None] = {}
    for run in runs:
        for timings in (run.host, *run.devices, *extra):
            given = timings["conditions"]
            versions = _versions(given.get("runtimes"))
            keys = "date", "batch", "threads", "warm_up_seconds", "seconds", "rounds"
            figures = (str(given.get(key, "")) for key in keys)
            rows[device_name(run, timings), versions, *figures] = None
    header = ["Target", "Runtimes", "Date", "Batch", "Threads", "Warm-up s", "Timed s", "Rounds"]
    return Table("How each model's latency was measured", header, list(map(list, rows)), (0, 1, 2))


def _versions(runtimes: object) -> str:
    """Accept any value: a device's file may have been edited, and this text is only displayed."""
    if not isinstance(runtimes, dict):
        return str(runtimes or "")
    return ", ".join(
        f"{name} {about.get('version') if isinstance(about, dict) else about}"
        for name, about in runtimes.items()
    )
