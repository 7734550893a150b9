"""List the search spaces, baselines and targets. To add one, write a module and list it here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.config.schema import MICRO, SearchSpec
from pipeline.networks.baselines.resnet import ResNet
from pipeline.networks.baselines.rival import Matched
from pipeline.networks.baselines.shufflenet import ShuffleNet
from pipeline.networks.baselines.stock import stock_resnet, stock_shufflenet
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.family import Baseline
from pipeline.report.finished import Kind
from pipeline.search.cells.search import CellSearch
from pipeline.search.space import SearchSpace
from pipeline.search.subnets.search import SubnetSearch
from pipeline.targets.boards.table import BOARDS, NPUS
from pipeline.targets.ethos_u import EthosU
from pipeline.targets.litert import LiteRt
from pipeline.targets.litert_micro import LiteRtMicro
from pipeline.targets.onnx_cpu import OnnxCpu
from pipeline.targets.plain_c import PlainC
from pipeline.targets.target import Target
from pipeline.targets.tensorrt import TensorRt
from profiling.card import USUAL_TASK
from profiling.errors import InputError
from profiling.runtimes.registry import TIMED

SPACES: dict[str, Callable[[SearchSpec, Path | None], SearchSpace]] = {
    "darts": partial(CellSearch, DARTS),
    "edge": partial(CellSearch, EDGE),
    "pretrained": SubnetSearch,
}
"""Each space is given the folder in which the run keeps its pretrained backbones."""

BASELINES: dict[str, Baseline[Any]] = {
    "resnet-matched": Matched(ResNet),
    "shufflenet-matched": Matched(ShuffleNet),
    "resnet18": stock_resnet("resnet18", 2, 2, 2, 2),
    "resnet50": stock_resnet("resnet50", 3, 4, 6, 3, bottleneck=True),
    "resnet101": stock_resnet("resnet101", 3, 4, 23, 3, bottleneck=True),
    "shufflenet_v2_x0_5": stock_shufflenet("shufflenet_v2_x0_5", 48, 1024),
    "shufflenet_v2_x2_0": stock_shufflenet("shufflenet_v2_x2_0", 244, 2048),
}


@dataclass(frozen=True)
class SpaceBaseline:
    """A baseline from the run's own space."""

    kind: Kind
    scales: bool
    """Whether the baseline is sized for the budget, and trained."""
    only_for: str | None = None


SPACE_BASELINES = {
    "fomo": SpaceBaseline("baseline", scales=True, only_for="locate"),
    "unsearched": SpaceBaseline("control", scales=True),
    "source": SpaceBaseline("baseline", scales=False),
}
"""`fomo` is the space's rival of a fixed shape. `unsearched` is the network that α decodes to
before the search's first step. `source` is the whole backbone."""

TARGETS: dict[str, type[Target]] = {
    "onnxruntime-cpu": OnnxCpu,
    "tensorrt": TensorRt,
    "litert": LiteRt,
    "litert-micro": LiteRtMicro,
    "c": PlainC,
}


def target_class(spec: SearchSpec) -> type[Target]:
    return EthosU if spec.board in NPUS else TARGETS[spec.runtime]


def is_scaled(model: str) -> bool:
    """Tell whether a model is sized for its run's budget, and so must fit it."""
    entry = BASELINES.get(model) or SPACE_BASELINES.get(model)
    return entry is None or entry.scales


def check_names(spec: SearchSpec) -> None:
    task = spec.task or USUAL_TASK
    every: dict[str, Baseline[Any] | SpaceBaseline] = {**BASELINES, **SPACE_BASELINES}
    known = [name for name, entry in every.items() if entry.only_for in (None, task)]
    for name in spec.baselines:
        if name not in known:
            raise InputError(
                f"There is no baseline {name!r}{f' that can {task}' * (name in every)}. "
                f"Give none, or some of: {', '.join(known)}."
            )
    _require_among(SPACES, "space", spec.space)
    _require_among(TARGETS, "runtime", spec.runtime)
    if spec.board:
        advice = " For another chip, name its core or the nearest one, or give only --runtime c."
        _require_among([*BOARDS, *NPUS], "board", spec.board, advice)
    if spec.board in NPUS and spec.runtime != MICRO:
        raise InputError(
            f"--runtime {spec.runtime} would leave the NPU of the {spec.board} unused. Give "
            f"--runtime {MICRO}, or --board cortex-m55."
        )
    for name in spec.profile.runtimes or ():
        _require_among(TIMED, "profile.runtimes", name)


def _require_among(table: Collection[str], setting: str, name: str, advice: str = "") -> None:
    if name not in table:
        raise InputError(f"{setting} must be one of {', '.join(table)}, not {name!r}.{advice}")
