"""LiteRT for Microcontrollers (TFLM), where a limit on RAM is about the tensor arena."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporters.bundle import Extras, filled
from exporters.firmware import firmware_files
from pipeline.budget import Cost
from pipeline.networks.layers import Classify, Conv, Layer, Layers
from pipeline.settings.schema import Settings
from pipeline.targets.litert import PACKAGE, LiteRt
from pipeline.targets.litert_costs import block_cost
from profiling.card import ModelCard
from profiling.errors import InputError
from profiling.images import ImageSize
from profiling.runtimes.litert_runner import arena_bytes, has_micro
from profiling.runtimes.registry import EXACT_LITERT

MARGIN_SHARE, MARGIN_BYTES = 0.02, 2048
"""A board's own kernels may want scratch space that the host's do not."""
_MARGIN = f"a margin of {MARGIN_SHARE:.0%} and {MARGIN_BYTES:,} bytes"


class LiteRtMicro(LiteRt):
    is_timed_here = False

    def __init__(self, settings: Settings) -> None:
        if settings.max_latency:
            raise InputError(
                "A microcontroller cannot be timed from here, so --max-latency does not go with "
                "--runtime litert-micro. Limit the work with --max-macs."
            )
        super().__init__(settings)

    @property
    def can_measure_ram(self) -> bool:
        return has_micro()

    def estimate(self, layers: Layers, size: ImageSize) -> Cost:
        cost = block_cost(layers, size)
        once = MARGIN_BYTES if isinstance(layers[-1], Classify) else 0
        ram, resident = (
            round(n * (1 + MARGIN_SHARE)) + once for n in (cost.ram_bytes, cost.resident_bytes)
        )
        return replace(cost, ram_bytes=ram, resident_bytes=resident)

    def ram_bytes(self, path: Path) -> int:
        return round(arena_bytes(path) * (1 + MARGIN_SHARE)) + MARGIN_BYTES

    def is_slow(self, layer: Layer) -> bool:
        """With CMSIS-NN, a dilated filter takes four times the instructions of a plain one."""
        return isinstance(layer, Conv) and layer.dilation > 1

    def finish(
        self, card: ModelCard, path: Path, measured: Mapping[str, Any]
    ) -> tuple[ModelCard, Extras]:
        arena = measured["ram_bytes"]
        readme = filled(
            "firmware/readme.md", card, arena_bytes=f"{arena:,}", arena_origin=_origin(measured)
        )
        files = firmware_files(path.read_bytes(), card, arena)
        return replace(card, runtime=EXACT_LITERT), Extras(
            files, readme + filled("litert_readme.md", card), PACKAGE
        )

    def notes(self, measured: Mapping[str, Any]) -> list[str]:
        return [
            f"The tensor arena is {measured['ram_bytes']:,} bytes, {_origin(measured)}.",
            "Nothing was timed on a microcontroller. The tables' times are those of the machines "
            "that they name. For the board, compare MACs.",
        ]


def _origin(measured: Mapping[str, Any]) -> str:
    how = (
        "predicted from the layers, as TFLM is not installed"
        if measured.get("ram_is_predicted")
        else "measured in TFLM on the host"
    )
    return f"{how}, with {_MARGIN}"
