"""The report's pictures, as SVG data URLs."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from pipeline.console import printable
from pipeline.networks.candidate import Bars, Drawing, Wiring

_STYLE: Any = {
    # Names come from users, so a pair of dollar signs in a name must not be read as a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_MARKERS = {"fp32": "o", "fp16": "s", "int8": "^", "uint8": "v"}
_BUDGET_LINE: Any = {"color": "crimson", "linestyle": "--", "linewidth": 1, "label": "budget"}
_MAX_LEGEND_ENTRIES = 10


class _Picture:
    url = ""


@contextmanager
def _drawing(height: float = 3.5) -> Iterator[tuple[Axes, _Picture]]:
    with matplotlib.rc_context(_STYLE):
        figure, picture = Figure(figsize=(5.6, height), layout="constrained"), _Picture()
        yield figure.add_subplot(), picture
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    picture.url = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def accuracy_against(rows: pd.DataFrame, column: str, label: str, limit: float | None) -> str:
    """Each model has a colour, and each precision has a marker. Untrained models are left out."""
    rows = rows.dropna(subset="score")
    series = "name" if rows["name"].nunique() <= _MAX_LEGEND_ENTRIES else "model"
    with _drawing() as (axes, picture):
        for number, (name, own) in enumerate(rows.groupby(series)):
            colour = f"C{number}"
            axes.plot([], [], color=colour, linewidth=5, label=" " + printable(str(name)))
            bounds = 100 * own["score_low"], 100 * own["score_high"]
            axes.vlines(own[column], *bounds, color=colour, alpha=0.4)
            for precision, points in own.groupby("precision"):
                marker = _MARKERS[str(precision)]
                axes.plot(points[column], 100 * points["score"], marker, color=colour)
        for precision in (name for name in _MARKERS if name in set(rows["precision"])):
            axes.plot([], [], _MARKERS[precision], color="grey", label=precision)
        front = rows[rows["pareto"]]
        ring: Any = {"ms": 12, "fillstyle": "none", "color": "black", "markeredgewidth": 0.7}
        axes.plot(front[column], 100 * front["score"], "o", label="Pareto front", **ring)
        if limit:
            axes.axvline(limit, **_BUDGET_LINE)
        if rows[column].max() > 10 * rows[column].min():
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        plain = FuncFormatter(lambda value, _: f"{value:g}")
        axes.xaxis.set_major_formatter(EngFormatter("B") if column == "file_bytes" else plain)
        axes.set(xlabel=label, ylabel=f"Test {rows['metric'].iloc[0]}, %")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, fontsize=8)
    return picture.url


def size_by_step(history: pd.DataFrame, limit: int | None, final: int) -> str:
    """Plot the network's size at each step of the search, as the paper's Figure 1 does."""
    with _drawing() as (axes, picture):
        axes.step(
            history["step"], history["params"], where="post", label="the network that α favours"
        )
        if limit:
            axes.axhline(limit, **_BUDGET_LINE)
        axes.plot(history["step"].iloc[-1], final, "*", markersize=11, label="the network built")
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.set(xlabel="Search step", ylabel="Parameters")
        axes.legend()
    return picture.url


def curves(series: dict[str, Sequence[Sequence[float]]], label: str, scale: float = 1) -> str:
    with _drawing() as (axes, picture):
        for number, (name, points) in enumerate(sorted(series.items())):
            steps, values = zip(*points, strict=True)
            style = ".-" if len(steps) < 30 else "-"
            axes.plot(steps, [scale * v for v in values], style, color=f"C{number}", label=name)
        axes.set(xlabel="Training step", ylabel=label)
        axes.legend()
    return picture.url


def drawn(drawing: Drawing) -> str:
    return _bars(drawing) if isinstance(drawing, Bars) else _wiring(drawing)


def _bars(drawing: Bars) -> str:
    with _drawing() as (axes, picture):
        axes.bar(drawing.names, drawing.whole, color="#d8dee6", label="in the backbone")
        kept = axes.bar(drawing.names, drawing.kept, color="C0", label="kept")
        axes.bar_label(kept, [str(count or "") for count in drawing.kept], fontsize=7)
        axes.set(xlabel="Block", ylabel="Inner channels")
        axes.tick_params(axis="x", labelsize=7)
        axes.grid(False, axis="x")
        axes.legend()
    return picture.url


def _wiring(drawing: Wiring) -> str:
    """Draw a cell's states in a column, with each operation as an arc beside them."""
    inputs = len(drawing.inputs)
    names = [*drawing.inputs, *(f"node {inputs + node}" for node in range(len(drawing.nodes)))]
    with _drawing(0.55 * len(names) + 0.7) as (axes, picture):
        axes.set(xlim=(-1.5, 4.2), ylim=(len(names) + 0.4, -0.5))
        axes.axis("off")
        for row, name in enumerate([*names, f"output: {drawing.output}"]):
            fill = "#e3e8ee" if row < inputs else "#cfe3f7" if row < len(names) else "#fbeec8"
            box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": "#667"}
            axes.text(0.45, row, name, ha="center", va="center", bbox=box)
        for row, edges in enumerate(drawing.nodes, inputs):
            for side, arc in enumerate(edges):
                colour = "C0" if arc.has_weights else "grey"
                x, bend = (0.08, "arc3,rad=0.5") if side == 0 else (0.82, "arc3,rad=-0.5")
                arrow = {"arrowstyle": "-|>", "color": colour, "connectionstyle": bend}
                axes.annotate("", (x, row), (x, arc.source), arrowprops=arrow)
                text = f"{'+ ' if side else ''}{arc.operation}({names[arc.source]})"
                y = row + 0.36 * side - 0.18 * (len(edges) - 1)
                axes.text(2.0, y, text, va="center", color=colour)
    return picture.url
