"""A whole family in one module: a single convolution, as wide as the budget allows."""

from dataclasses import dataclass
from itertools import count, takewhile

from pipeline.layers import Classify, Relu, conv_norm
from pipeline.networks.candidate import Candidate
from pipeline.networks.family import Baseline
from pipeline.networks.modules import build


@dataclass(frozen=True)
class Wide(Candidate):
    width: int

    def layers(self, shape):
        stem = conv_norm(shape.channels, self.width, 3, 2)
        return *stem, Relu(self.width), Classify(self.width, shape.classes)

    def blocks(self, shape):
        return [(self.layers(shape), shape.size)]

    def build(self, shape):
        return build(self.layers(shape))

    def to_json(self):
        return {"width": self.width}


class WideFamily(Baseline):
    def read(self, stored):
        return Wide(**stored)

    def smallest(self, design):
        return Wide(1)

    def candidates(self, design):
        yield takewhile(design.fits, map(Wide, count(1)))
