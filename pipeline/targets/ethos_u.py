"""The target for a board with an Ethos-U. Its budgets are held on the figures of Arm's Vela."""

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from exporters.bundle import Extras, filled, threshold_in_256ths
from exporters.firmware import Runtime
from exporters.firmware.tflm import BoardArena, in_tflm
from pipeline.budget import Cost
from pipeline.config.schema import Spec, TargetSpec
from pipeline.layers import Layer, Layers, Output, split_live
from pipeline.targets import rows, vela
from pipeline.targets.boards.table import NPUS
from pipeline.targets.litert_costs import block_cost
from pipeline.targets.microcontroller import Microcontroller
from profiling.card import VELA_FILE, ModelCard
from profiling.errors import InputError, RunError
from profiling.images import ImageSize
from profiling.runtimes.registry import EXACT_LITERT

RECORDS_BYTES = 2048
"""TFLM's own records of a file with one operator take less of the arena than this."""
STOCK_STEP = 32
"""The stock firmware takes only a square input whose side is a multiple of this."""
CASCADE = 2
"""Vela can also run layers a few rows at a time, in up to this multiple of the least memory."""
_FILE_BYTES = {"weight": 1.0, "filter": 11, "operator": 260, "model": 1500}
"""These are fitted to the sizes of Vela's files."""


class EthosU(Microcontroller):
    board_changes_size = has_exact_times = True

    def __init__(self, spec: TargetSpec) -> None:
        super().__init__(spec)
        self.npu = NPUS[str(spec.board)]
        self.takes_any_input = not self.npu.stock_arena_bytes

    def can_estimate_time(self, spec: TargetSpec) -> bool:
        return True

    def require_to_work(self) -> None:
        super().require_to_work()
        if not find_spec("ethosu"):
            raise InputError(
                f"--board {self.settings.board} needs Vela. "
                'In the checkout, run: pip install ".[ethos]"'
            )

    def require_to_suit(self, spec: Spec) -> None:
        if not (most := self.npu.stock_arena_bytes):
            return
        size, instead = spec.image_size, "For firmware of your own, give --board ethos-u55-64."
        stock = f"The stock firmware of the {spec.board}"
        if spec.crop:
            raise InputError(
                f"{stock} gives the model whole frames, so leave out --crop. {instead}"
            )
        if (spec.max_ram or 0) > most:
            raise InputError(f"{stock} has an arena of {most:,} bytes. Lower --max-ram to that.")
        if size and size != (near := self.input_near(size)):
            raise InputError(
                f"{stock} takes only a square input whose side is a multiple of {STOCK_STEP}, not "
                f"{size}. Start a new run, with --image-size {near.width} or none. {instead}"
            )

    def input_near(self, size: ImageSize) -> ImageSize:
        if self.takes_any_input:
            return size
        return ImageSize.of(STOCK_STEP * max(1, round(size.side / STOCK_STEP)))

    def is_slow(self, layer: Layer) -> bool:
        return False

    def estimate(self, layers: Layers, size: ImageSize) -> Cost:
        computing = split_live(layers)[1]
        operators = [each for each, _ in rows.fused_steps(computing, size)]
        ends, costs = isinstance(computing[-1], Output), _FILE_BYTES
        weights = sum(
            costs["weight"] * x.weights + costs["filter"] * x.outputs
            for x in operators
            if x.weights
        )
        in_rows = rows.peak_bytes(layers, size, lambda *_: 0, image_in_rows=False)
        whole = block_cost(layers, size)
        peak = min(CASCADE * in_rows, max(in_rows, whole.ram_bytes - whole.resident_bytes))
        return Cost(
            file_bytes=round(weights + costs["operator"] * len(operators) + costs["model"] * ends),
            latency_ms=sum(map(self.npu.latency_ms, operators)),
            ram_bytes=peak + RECORDS_BYTES * ends,
            resident_bytes=RECORDS_BYTES * ends,
        )

    def file_bytes(self, path: Path, card: ModelCard) -> int:
        if path.suffix != ".tflite":
            return super().file_bytes(path, card)
        return len(self._compiled(path).content)

    def ram_bytes(self, path: Path) -> int:
        return self._compiled(path).sram_bytes + RECORDS_BYTES

    def latency_ms(self, path: Path) -> float:
        return self._compiled(path).latency_ms

    def deliverable(self, key: str) -> str:
        return VELA_FILE

    def firmware(self, path: Path, measured: Mapping[str, Any]) -> tuple[Runtime, list[str]]:
        own = self._compiled(path)
        arena = BoardArena("", str(self.settings.board), measured["ram_bytes"])
        return in_tflm(own.content, [arena], own.sram_bytes), [*self.notes(path, measured), _DRIVER]

    def finish(
        self, card: ModelCard, path: Path, measured: Mapping[str, Any]
    ) -> tuple[ModelCard, Extras]:
        own, board = self._compiled(path), self.settings.board
        if measured["ram_bytes"] > (self.npu.stock_arena_bytes or math.inf):
            raise RunError(
                f"The model's arena is too large for the {board}. Start a new run, with --max-ram."
            )
        if own.on_the_cpu:
            raise RunError(f"The NPU of the {board} cannot run {', '.join(own.on_the_cpu)}.")
        if self.npu.stock_arena_bytes:
            about = {"figures": " ".join(self.notes(path, measured))}
            # The firmware refuses a threshold of 0.
            about["percent"] = f"{max(1, int(100 * threshold_in_256ths(card)))}"
            extras = self.litert_extras(card, path, self._for_the_cpu())
            extras = replace(extras, on_its_board=filled("readme/grove.md", card, **about))
            card = replace(card, runtime=EXACT_LITERT)
        else:
            card, extras = super().finish(card, path, measured)
        return card, replace(extras, models={**extras.models, VELA_FILE: own.content})

    def notes(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        return [
            f"Vela compiled the model for an Ethos-U55 with {self.npu.macs_a_cycle} MACs a cycle, "
            f"into a file of {measured['file_bytes']:,} bytes. Its arena is "
            f"{measured['ram_bytes']:,} bytes, which is Vela's figure and {RECORDS_BYTES:,} for "
            f"TFLM's records. Vela estimates {measured['estimated_ms']:.3g} ms an image at "
            f"{self.npu.memory.clock_mhz} MHz, which is not a measurement."
        ]

    def _compiled(self, path: Path) -> vela.Compiled:
        from exporters.writers.litert_editing import with_probabilities, without_a_plan

        content, stock = path.read_bytes(), self.npu.stock_arena_bytes
        content = with_probabilities(content, unsigned=False) if stock else without_a_plan(content)
        most = self.settings.max_ram or stock
        return vela.compiled(content, self.npu, most and most - RECORDS_BYTES)


_DRIVER = (
    "Build TFLM with its Ethos-U kernel, and start Arm's driver before the classifier. The NPU "
    "must be able to read `model_data`, and to read and write the arena."
)
