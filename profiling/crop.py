"""The region of a frame that a model looks at. The firmware's model.c rounds it in the same way."""

from typing import NamedTuple

DIGITS = 6
PARTS = 10**DIGITS
"""An edge is a whole number of millionths of the frame, so that Python and C round it alike."""


class Crop(NamedTuple):
    """These are fractions of the upright frame, measured from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @property
    def edges(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom edges, in millionths of the frame."""
        x, y, width, height = (round(fraction * PARTS) for fraction in self)
        return x, y, x + width, y + height

    @property
    def is_in_the_frame(self) -> bool:
        """A position and a length that were both rounded up may pass the edge by a millionth."""
        left, top, right, bottom = self.edges
        return 0 <= left < right <= PARTS + 1 and 0 <= top < bottom <= PARTS + 1

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom edges in the pixels of a frame of this size."""
        left, top, right, bottom = self.edges
        (left, right), (top, bottom) = _span(left, right, width), _span(top, bottom, height)
        return left, top, right, bottom

    def __str__(self) -> str:
        """Return the percentages that `--crop` reads as exactly this region."""
        return ",".join(f"{100 * fraction:.{DIGITS}g}%" for fraction in self)


def _span(start: int, end: int, side: int) -> tuple[int, int]:
    """Round each edge to the nearest pixel, with halves going up, and keep at least one pixel."""
    first, last = ((edge * side + PARTS // 2) // PARTS for edge in (start, end))
    first = min(first, side - 1)
    return first, min(max(last, first + 1), side)
