"""What all microcontrollers share: nothing is timed here, and the bundle has firmware."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporters.bundle import Extras, filled
from exporters.firmware import Runtime, firmware_files, template
from pipeline.config.schema import TargetSpec
from pipeline.layers import Conv, Layer
from pipeline.targets.boards.table import BOARDS
from pipeline.targets.litert import LiteRt
from profiling.card import ModelCard
from profiling.errors import InputError
from profiling.runtimes.registry import EXACT_LITERT

TIME_IT = (
    "To time it on a board, see bundle/README.md. The tables' times are those of the machines that "
    "they name."
)


class Microcontroller(LiteRt):
    is_timed_here = False

    def __init__(self, spec: TargetSpec) -> None:
        if spec.max_latency and (spec.target or not self.can_estimate_time(spec)):
            timed = ", ".join(name for name, board in BOARDS.items() if board.instructions)
            raise InputError(
                f"On a microcontroller, --max-latency needs a --board whose time can be estimated "
                f"({timed}, or one with an Ethos-U), and no --target. Or limit the work with "
                "--max-macs."
            )
        super().__init__(spec)

    def can_estimate_time(self, spec: TargetSpec) -> bool:
        return bool(spec.board and BOARDS[spec.board].instructions)

    @property
    def calibrated_on(self) -> str | None:
        return self.settings.board

    def is_slow(self, layer: Layer) -> bool:
        """With CMSIS-NN, a dilated filter takes four times the instructions of a plain one."""
        return isinstance(layer, Conv) and layer.dilation > 1

    @abstractmethod
    def firmware(self, path: Path, measured: Mapping[str, Any]) -> tuple[Runtime, list[str]]:
        """Return the runtime's part of the firmware, and sentences on the memory that it needs."""

    def finish(
        self, card: ModelCard, path: Path, measured: Mapping[str, Any]
    ) -> tuple[ModelCard, Extras]:
        runtime, memory = self.firmware(path, measured)
        usage = template(card.task, "usage.c").replace("\n", "\n    ")
        own = filled(f"firmware/{runtime.folder}/readme.md", card)
        readme = filled("firmware/readme.md", card, memory=" ".join(memory), usage=usage, build=own)
        extras = self.litert_extras(card, path, self._for_the_cpu())
        files = firmware_files(path.read_bytes(), card, runtime)
        extras = replace(extras, firmware=files, on_its_board=readme)
        return replace(card, runtime=EXACT_LITERT), extras

    def time_in_words(self, estimates: Mapping[str, float | None]) -> str:
        """`estimates` has the milliseconds on each board, or None if it has no model of its time.

        The report's headline gives the time on the run's own board, so that is not repeated.
        """
        if not (known := {name: ms for name, ms in estimates.items() if ms}):
            return TIME_IT
        if board := self.settings.board:
            rest = f" and {BOARDS[board].clock_mhz} MHz"
        else:
            rest = ": " + ", ".join(
                f"{ms:,.{int(ms < 10)}f} ms on a {name} at {BOARDS[name].clock_mhz} MHz"
                for name, ms in known.items()
            )
        return (
            f"The time is estimated from the instructions, at one a cycle{rest}. Resizing the "
            f"frame, and slow flash, add to that. {TIME_IT}"
        )
