"""The target for LiteRT for Microcontrollers (TFLM). A limit on RAM applies to the tensor arena."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporters.firmware import Runtime
from exporters.firmware.tflm import BoardArena, in_tflm
from exporters.operators import Scratch
from pipeline.budget import Cost
from pipeline.config.schema import TargetSpec
from pipeline.data.sources.listing import grouped
from pipeline.layers import Layers, Output
from pipeline.targets.boards.board import HOST, Board
from pipeline.targets.boards.table import BOARDS
from pipeline.targets.litert_costs import block_cost
from pipeline.targets.microcontroller import Microcontroller
from profiling.images import ImageSize
from profiling.runtimes.litert_runner import arena_bytes, has_micro

MARGIN_SHARE, MARGIN_BYTES = 0.02, 2048
"""Added to the arena if no board is named, as a board's kernels may need more scratch space."""
_MARGIN = f"a margin of {MARGIN_SHARE:.0%} and {MARGIN_BYTES:,} bytes"


class LiteRtMicro(Microcontroller):
    def __init__(self, spec: TargetSpec) -> None:
        super().__init__(spec)
        self.board = BOARDS[spec.board] if spec.board else None

    @property
    def can_measure_ram(self) -> bool:
        return bool(self.board) or has_micro()

    def estimate(self, layers: Layers, size: ImageSize) -> Cost:
        cost = block_cost(layers, size, self.board or HOST)
        if self.board:
            return cost
        once = MARGIN_BYTES if isinstance(layers[-1], Output) else 0
        ram, resident = (
            round(n * (1 + MARGIN_SHARE)) + once for n in (cost.ram_bytes, cost.resident_bytes)
        )
        return replace(cost, ram_bytes=ram, resident_bytes=resident)

    def ram_bytes(self, path: Path) -> int:
        if self.board:
            return arena_on(self.board, path.read_bytes())
        return round(arena_bytes(path) * (1 + MARGIN_SHARE)) + MARGIN_BYTES

    def firmware(self, path: Path, measured: Mapping[str, Any]) -> tuple[Runtime, list[str]]:
        from exporters.writers.litert_reading import peak_tensor_bytes

        content, arena = path.read_bytes(), measured["ram_bytes"]
        # If no board is named, the header's arenas are at least as large as the reported one.
        least = 0 if self.board else arena
        sharing = grouped(lambda name: BOARDS[name].condition, reversed(BOARDS))
        arenas = [
            BoardArena(
                condition,
                str(self.settings.board)
                if self.settings.board in names
                else "-or-".join(sorted(names)),
                max(least, arena_on(BOARDS[names[0]], content)),
            )
            for condition, names in sharing.items()
        ]
        other = BoardArena("", self.settings.board or "microcontroller", arena)
        runtime = in_tflm(content, [*arenas, other], peak_tensor_bytes(content))
        return runtime, self._arenas(path, measured)

    def notes(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        from exporters.writers.litert_reading import operators_of, unpacked

        operators = operators_of(unpacked(path.read_bytes()))
        boards = {str(self.settings.board): self.board} if self.board else BOARDS
        estimates = {name: board.latency_ms(operators) for name, board in boards.items()}
        return [*self._arenas(path, measured), self.time_in_words(estimates)]

    @property
    def _scratch(self) -> Scratch | None:
        return self.board.scratch if self.board else None

    def _arenas(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        first = f"The tensor arena is {measured['ram_bytes']:,} bytes"
        if self.board:
            return [f"{first}, worked out for the kernels of the {self.settings.board}."]
        how = "measured in TFLM on the host"
        if measured.get("ram_is_predicted"):
            how = "predicted from the layers, as TFLM is not installed"
        content = path.read_bytes()
        each = ", ".join(f"{name} {arena_on(board, content):,}" for name, board in BOARDS.items())
        return [
            f"{first}, {how}, with {_MARGIN}.",
            f"A board's own kernels need: {each}. To hold the budget on one, give --board.",
        ]


def arena_on(board: Board, content: bytes) -> int:
    """Return the size in bytes of the arena that a LiteRT file needs on a board."""
    from exporters.writers.litert_reading import operators_of, planned_bytes, unpacked

    model = unpacked(content)
    return planned_bytes(model, board.scratch) + board.resident_bytes(operators_of(model))
