"""Wrap a single network, such as an earlier run's or a finalist, as a family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.networks.candidate import Candidate
from pipeline.networks.family import DesignSpec, Family


@dataclass(frozen=True)
class FixedNetwork(Family[Candidate]):
    """If new classes take the network over its budget, its last layer is narrowed to make room."""

    network: Candidate

    def smallest(self, design: DesignSpec) -> Candidate:
        return [self.network, *self.network.trimmed()][-1]

    def candidates(self, design: DesignSpec) -> Iterator[Sequence[Candidate]]:
        yield [self.network]
        if not design.fits(self.network):
            yield self.network.trimmed()
