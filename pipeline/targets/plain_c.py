"""The target for firmware in plain C. Its limits cover all the RAM and flash that it takes."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from exporters.firmware import Runtime
from exporters.firmware.c import arena_bytes, in_plain_c
from pipeline.budget import Cost
from pipeline.config.schema import TargetSpec
from pipeline.layers import Layers
from pipeline.targets import plain_c_costs as costs
from pipeline.targets.boards.board import Board
from pipeline.targets.boards.table import BOARDS
from pipeline.targets.microcontroller import Microcontroller
from profiling.card import ModelCard
from profiling.images import ImageSize

if TYPE_CHECKING:
    from exporters.writers.c99.program import Program

USUAL_BOARD = "cortex-m4"
"""If no board is named, the budgets leave room for this board's kernels."""


class PlainC(Microcontroller):
    board_changes_size = True

    def __init__(self, spec: TargetSpec) -> None:
        super().__init__(spec)
        self.board = BOARDS[spec.board or USUAL_BOARD]

    def estimate(self, layers: Layers, size: ImageSize) -> Cost:
        return costs.block_cost(layers, size, self.board, is_timed=bool(self.settings.board))

    def file_bytes(self, path: Path, card: ModelCard) -> int:
        if path.suffix != ".tflite":
            return super().file_bytes(path, card)
        program = self._program(path)
        return program.flash_bytes + costs.fixed_flash(self.board, card, program.steps[-1].operator)

    def ram_bytes(self, path: Path) -> int:
        return arena_bytes(self._program(path)) + costs.BESIDE_THE_ARENA

    def deliverable(self, key: str) -> str:
        return "micro/"

    def ram_in_words(self, measured: Mapping[str, Any]) -> str:
        return f"{measured['ram_bytes']:,} bytes of RAM"

    def firmware(self, path: Path, measured: Mapping[str, Any]) -> tuple[Runtime, list[str]]:
        board = self.settings.board or "microcontroller"
        return in_plain_c(self._program(path), board), self._memory(path, measured)

    def notes(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        name = self.settings.board or USUAL_BOARD
        ms = costs.latency_ms(self._program(path), self.board)
        sizes = "In the tables, the size of a `tflite` row is that flash."
        return [
            " ".join([*self._memory(path, measured), sizes]),
            self.time_in_words({name: ms}),
        ]

    def _memory(self, path: Path, measured: Mapping[str, Any]) -> list[str]:
        board, is_linked = self.settings.board or USUAL_BOARD, bool(self.board.instructions)
        bound = "at most" if is_linked else "an estimated"
        return [
            f"On the {board}, the firmware needs {bound} {measured['ram_bytes']:,} bytes of RAM. "
            f"The arena is {arena_bytes(self._program(path)):,} of those, and the rest is static "
            "data and stack.",
            f"It needs {bound} {measured['file_bytes']:,} bytes of flash, with its code and "
            f"{self.board.kernels.name}'s kernels. For another chip's figures, give its --board.",
        ]

    def _program(self, path: Path) -> "Program":
        return _program_of(path.read_bytes(), self.board)


@lru_cache(4)
def _program_of(content: bytes, board: Board) -> "Program":
    from exporters.writers.c99.program import Program

    return Program.of(content, board.scratch_for_a_call)
