"""Every setting of a run, typed, and checked when made. `presets` holds their values."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pipeline.space.cost import Budget
from profiling.errors import InputError

Method = Literal["mc-darts", "mc-pc-darts", "darts", "pc-darts", "random"]
Preset = Literal["smoke", "quick", "standard", "paper"]
Precision = Literal["fp32", "fp16", "int8"]
Runtime = Literal["onnxruntime-cpu", "onnxruntime-cuda", "tensorrt", "tensorrt-cuda-graph"]

UNCONSTRAINED = ("darts", "pc-darts")
PARTIAL_CHANNELS = ("mc-pc-darts", "pc-darts")
MATCHED = ("resnet-matched", "shufflenet-matched")
STOCK = {
    "resnet18": 11_181_642,
    "resnet50": 23_528_522,
    "resnet101": 42_520_650,
    "shufflenet_v2_x0_5": 352_042,
    "shufflenet_v2_x2_0": 5_365_486,
}
"""The paper's baselines, by their names in torchvision, with their parameters at ten classes."""
BASELINES = (*MATCHED, *STOCK)


def within(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


class _Checked:
    section = ""

    def __post_init__(self) -> None:
        for entry in fields(self):  # type: ignore[arg-type]
            value = getattr(self, entry.name)
            low, high = entry.metadata.get("range", (None, None))
            if low is not None and value is not None and not low <= value <= high:
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{self.section}{entry.name} must be {allowed}, not {value}.")


@dataclass(frozen=True)
class PlanSettings(_Checked):
    section = "plan."
    feature_size: int = within(32, 4)
    stem_stride: Literal[1, 2, 4, 8, 16] | None = None
    pooled_stem: bool = True
    channels_per_cell: float = within(6.0, 0.1)
    max_cells: int = within(20, 3, 40)
    fill: bool = True


@dataclass(frozen=True)
class Recipe(_Checked):
    """How weights are trained. Training ends at `steps` or `epochs`, whichever comes first.

    `min_steps` keeps a small set's few steps an epoch from ending it too soon.
    """

    steps: int | None = within(None, 1)
    epochs: float | None = within(None, 0.001)
    min_steps: int = within(0, 0)
    batch_size: int = within(64, 2)
    optimiser: Literal["muon", "sgd"] = "muon"
    learning_rate: float = within(0.025, 0)
    schedule: Literal["linear", "cosine"] = "linear"
    warmup: float = within(0.08, 0, 0.9)
    weight_decay: float = within(0.0, 0)
    gradient_clip: float = within(0.0, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None and self.epochs is None:
            raise InputError(f"Give {self.section}steps or {self.section}epochs.")

    def total_steps(self, images: int) -> int:
        by_epochs = (self.epochs or math.inf) * images / min(self.batch_size, images)
        return math.ceil(min(self.steps or math.inf, max(by_epochs, self.min_steps)))


@dataclass(frozen=True)
class SearchSettings(Recipe):
    section = "search."
    cells: int = within(8, 3, 40)
    channels: int = within(16, 4, 512)
    weight_share: float = within(0.5, 0.05, 0.95)
    alpha_warmup: float = within(0.2, 0, 0.9)
    alpha_learning_rate: float | None = within(None, 0)
    alpha_weight_decay: float = within(1e-3, 0)
    beta_learning_rate: float = within(0.06, 0)
    penalty: float = within(0.001, 0)
    convolution_share: float = within(0.5, 0, 1)


@dataclass(frozen=True)
class TrainSettings(Recipe):
    section = "train."
    label_smoothing: float = within(0.0, 0, 0.9)
    weight_averaging: float = within(0.0, 0, 1)
    drop_path: float = within(0.0, 0, 0.9)
    auxiliary_weight: float = within(0.0, 0)
    class_weights: bool = False
    validations: int = within(5, 1)
    stock_baselines_up_to: int | None = within(None, 0)

    def trains_stock(self, name: str) -> bool:
        return self.stock_baselines_up_to is None or STOCK[name] <= self.stock_baselines_up_to


@dataclass(frozen=True)
class AugmentSettings(_Checked):
    """Sizes are pixels of a 32x32 image, and scale with it. None grows with the schedule."""

    section = "augment."
    flip: bool = True
    crop: int | None = within(None, 0, 16)
    cutout: int | None = within(None, 0, 32)


@dataclass(frozen=True)
class ProfileSettings(_Checked):
    section = "profile."
    seconds: float = within(3.0, 0.01)
    threads: int = within(1, 1)
    runtimes: tuple[Runtime, ...] | None = None
    untrained_precisions: bool = True


@dataclass(frozen=True)
class ComputeSettings(_Checked):
    section = "compute."
    mixed_precision: bool = True
    cuda_graphs: bool = True
    deterministic: bool = False
    checkpoint_seconds: float = within(60.0, 0)


@dataclass(frozen=True)
class Settings(_Checked):
    preset: Preset
    plan: PlanSettings
    search: SearchSettings
    train: TrainSettings
    augment: AugmentSettings
    profile: ProfileSettings
    compute: ComputeSettings
    max_params: int | None = within(None, 1)
    max_macs: int | None = within(None, 1)
    max_size: int | None = within(None, 1)
    max_latency: float | None = within(None, 1e-6)
    target: str | None = None
    data: str = "cifar10"
    image_size: int | None = None
    method: Method = "mc-darts"
    space: Literal["darts", "edge"] = "darts"
    genotype: str | None = None
    cells: int | None = within(None, 3, 40)
    channels: int | None = within(None, 4, 512)
    precision: tuple[Precision, ...] = ("fp32", "fp16", "int8")
    baselines: tuple[str, ...] = ()
    device: str = "auto"
    seed: int = within(0, 0, 2**32 - 1)

    @property
    def budget(self) -> Budget:
        return Budget(self.max_params, self.max_macs, self.max_size, self.max_latency)

    @property
    def smallest_precision(self) -> Precision:
        """The one that `max_size` applies to."""
        return min(self.precision, key=("int8", "fp16", "fp32").index)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.baselines:
            if name not in BASELINES:
                raise InputError(
                    f"There is no baseline {name!r}. Give none, or some of: {', '.join(BASELINES)}."
                )
        if not self.precision:
            raise InputError("Give at least one precision: fp32, fp16 or int8.")
        if self.max_latency and "fp32" not in self.precision:
            raise InputError("--max-latency applies to the fp32 file: add fp32 to --precision.")
        if self.target and not self.max_latency:
            raise InputError("--target describes the device for --max-latency: give that too.")
        if self.genotype:
            return
        if self.method in UNCONSTRAINED and self.budget.limits:
            raise InputError(
                f"--method {self.method} is unconstrained. Leave out the budget, or use "
                f"--method mc-{self.method}."
            )
        if self.method not in UNCONSTRAINED and not self.budget.limits:
            raise InputError("Give a budget, such as --max-params 2.0M.")
        if self.method in PARTIAL_CHANNELS and self.space != "darts":
            raise InputError(f"--method {self.method} works only with --space darts.")
        if self.method in PARTIAL_CHANNELS and self.search.channels % 8:
            raise InputError(f"--method {self.method} needs search.channels to be a multiple of 8.")
