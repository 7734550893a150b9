"""The macro level of a search: what is settled before Algorithm 1 begins."""

from dataclasses import asdict, dataclass

from pipeline.networks.candidate import Stored
from profiling.images import ImageSize

KEY = "outline"


@dataclass(frozen=True)
class MacroArchitecture:
    """Where there is none, a network has the run's own size and source, and any depth."""

    size: ImageSize
    """Of the input."""
    source: str | None = None
    last_block: int | None = None
    drops_a_stride: bool = False

    @staticmethod
    def of(network: Stored | None) -> "MacroArchitecture | None":
        if not (stored := (network or {}).get(KEY)):
            return None
        return MacroArchitecture(**stored | {"size": ImageSize(*stored["size"])})


def with_macro(network: Stored, macro: MacroArchitecture | None) -> Stored:
    return network | {KEY: asdict(macro) | {"size": list(macro.size)}} if macro else network
