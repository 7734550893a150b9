"""One kind of microcontroller, as plain data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporters.operators import Operator, Scratch


class Resident(NamedTuple):
    """Bytes of the arena that stay in use, for each of these. They are fitted to real TFLM's."""

    weighted: int
    plain: int
    model: int
    filter: int = 8
    dense_output: int = 0


@dataclass(frozen=True)
class Board:
    scratch: Scratch
    resident: Resident
    condition: str = ""
    """That holds in the C preprocessor when compiling for it."""
    instructions: Callable[[Operator], float] | None = None
    """Known for those that can be emulated."""
    clock_mhz: int = 0

    def resident_bytes(self, operators: Sequence[Operator], with_the_model: bool = True) -> int:
        table = self.resident
        return with_the_model * table.model + sum(
            (table.weighted if each.weights else table.plain)
            + table.filter * each.filters
            + table.dense_output * each.outputs * (each.kind == "FULLY_CONNECTED")
            for each in operators
        )

    def latency_ms(self, operators: Sequence[Operator]) -> float | None:
        """At one instruction a cycle."""
        if not self.instructions:
            return None
        return sum(map(self.instructions, operators)) / (1000 * self.clock_mhz)


def no_scratch(_: Operator) -> int:
    return 0


def rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step


HOST = Board(no_scratch, Resident(252, 128, 850))
"""TFLM's reference kernels, with pointers of 64 bits."""
