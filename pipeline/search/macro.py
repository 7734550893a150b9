"""A macro-architecture is the input size, backbone and depth, chosen before Algorithm 1 begins."""

from dataclasses import asdict, dataclass

from pipeline.networks.candidate import Stored
from profiling.images import ImageSize

KEY = "outline"


@dataclass(frozen=True)
class MacroArchitecture:
    """A network without one has the run's default input size and backbone, and any depth."""

    size: ImageSize
    """This is the size of the network's input."""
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
