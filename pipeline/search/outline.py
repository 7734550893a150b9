"""The macro level of a search: what is settled before Algorithm 1 begins."""

from dataclasses import asdict, dataclass

from pipeline.networks.candidate import Stored
from profiling.images import ImageSize

KEY = "outline"


@dataclass(frozen=True)
class Outline:
    """Where there is none, a network has the run's own size and source, and any depth."""

    size: ImageSize
    """Of the input."""
    source: str | None = None
    last_block: int | None = None
    drops_a_stride: bool = False

    @staticmethod
    def of(network: Stored | None) -> "Outline | None":
        if not (stored := (network or {}).get(KEY)):
            return None
        return Outline(**stored | {"size": ImageSize(*stored["size"])})


def with_outline(network: Stored, outline: Outline | None) -> Stored:
    return network | {KEY: asdict(outline) | {"size": list(outline.size)}} if outline else network
