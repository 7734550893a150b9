"""Where a model will run. A target predicts its cost there, writes its files and measures them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, get_args

from exporters.activations import peak_activation_bytes
from exporters.bundle import Extras
from pipeline.budget import Cost
from pipeline.config.schema import Precision, TargetSpec
from pipeline.data.dataset import Dataset
from pipeline.layers import Block, Layer, Layers, macs, split_live
from profiling.card import ModelCard
from profiling.images import ImageSize
from profiling.runtimes.registry import EXACT_LITERT, predict, usual_runtime
from profiling.runtimes.runner import Floats, Images


@dataclass(frozen=True)
class Export:
    """What a file is made from."""

    source: Path
    """The model's fp32 ONNX file."""
    dataset: Dataset
    trained: bool
    """If not, the file is only to be sized or timed."""
    held_to_budget: bool


@dataclass(frozen=True)
class ModelFile:
    name: str
    precision: str
    write: Callable[[Export, Path], Mapping[str, Any]]
    """Gives what metrics.json should note about the file."""


def file_cost(measured: Mapping[str, Any]) -> Cost:
    """From a file's entry in metrics.json."""
    return Cost(file_bytes=measured["file_bytes"], ram_bytes=measured["ram_bytes"])


class Target(ABC):
    runtime: ClassVar[str]
    """The one of `profiling.runtimes.registry.RUNTIMES` that times its files."""
    pads_with_black: ClassVar[bool] = False
    """Whether its runtime pads as LiteRT does, which a network for it must be trained with."""
    is_timed_here = True
    """If not, this machine's times say nothing of it, and speed is compared in MACs."""

    def __init__(self, settings: TargetSpec) -> None:
        self.settings = settings
        self._block_cost = lru_cache(100_000)(self._cost_of)

    @property
    @abstractmethod
    def files(self) -> Mapping[str, ModelFile]:
        """What each model is exported as, by the keys of metrics.json."""

    @property
    @abstractmethod
    def sized_file(self) -> str:
        """The key of the file that limits on size and RAM are about."""

    @property
    @abstractmethod
    def timed_file(self) -> str:
        """The key of the file that a limit on latency is about."""

    @property
    def files_held_to_size(self) -> list[str]:
        return [self.sized_file]

    @property
    def main_file(self) -> str:
        """The key of the file by which models are compared."""
        sized = self.settings.max_size or self.settings.max_ram
        return self.sized_file if sized else next(iter(self.files))

    @property
    def can_measure_ram(self) -> bool:
        return True

    @property
    def calibrated_on(self) -> str | None:
        """The name of the machine whose latency is predicted."""
        return None

    @abstractmethod
    def estimate(self, layers: Layers, size: ImageSize) -> Cost:
        """A block's file size, latency and RAM. Parameters and MACs are counted alike for all."""

    def ram_bytes(self, path: Path) -> int:
        return self.activation_bytes(path)

    def require_to_work(self) -> None:  # noqa: B027
        """Refuse if this machine cannot write its files."""

    def activation_bytes(self, path: Path) -> int:
        return peak_activation_bytes(path)

    def is_slow(self, layer: Layer) -> bool:
        """Whether a search should leave it out, since its MACs understate its time."""
        return False

    def finish(
        self, card: ModelCard, path: Path, measured: Mapping[str, Any], image: Images
    ) -> tuple[ModelCard, Extras]:
        """What the bundle needs for the shipped file, of which metrics.json has `measured`.

        `image` is one that it trained on.
        """
        return card, Extras()

    def notes(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        """For a report, on the searched model's `sized_file`."""
        return []

    def predict(self, blocks: Iterable[Block]) -> Cost:
        return sum((self._block_cost(*block) for block in blocks), Cost())

    def shipped(self, measured: Mapping[str, Mapping[str, Any]]) -> str:
        """The key of the most precise file that fits the budget, by metrics.json's figures."""

        def fits(key: str) -> bool:
            return self.settings.budget.fits(file_cost(measured[key]))

        by_precision = sorted(
            measured, key=lambda key: get_args(Precision).index(self.files[key].precision)
        )
        return next(filter(fits, by_precision), self.sized_file)

    def logits(self, path: Path, images: Images) -> Floats:
        """A LiteRT file is scored with the kernels that agree with TFLM's."""
        return predict(path, images, usual_runtime(path, EXACT_LITERT))

    def latency_ms(self, path: Path) -> float:
        """Of a file, here. Asked only under a limit on latency, and if `is_timed_here`."""
        raise NotImplementedError

    @property
    def measurable(self) -> list[str]:
        """The limits that can be checked here on a real file. Another device's latency cannot."""
        can = {"file_bytes": True, "latency_ms": self.is_timed_here and not self.settings.target}
        can["ram_bytes"] = self.can_measure_ram
        return [quantity for quantity in self.settings.budget.limits if can.get(quantity)]

    def _cost_of(self, layers: Layers, size: ImageSize) -> Cost:
        cost = self.estimate(layers, size) if split_live(layers)[1] else Cost()
        for layer in layers:
            cost += Cost(layer.params, macs(layer, size))
            size = size.reduced(layer.stride)
        return cost
