"""Implement `SearchSpace` for the subnets of a pretrained backbone."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from itertools import chain, takewhile, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.config.schema import SearchSpec
from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import DesignSpec
from pipeline.networks.pretrained.backbone import DROPPED, Backbone
from pipeline.networks.pretrained.fomo import KEY as FOMO
from pipeline.networks.pretrained.fomo import Fomo
from pipeline.networks.pretrained.source import FILES, Source
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import Meter, Scores, SearchSpace
from pipeline.search.subnets.choices import Choices
from pipeline.search.subnets.decoder import DecodedSubnets
from pipeline.search.subnets.input_size import input_size, input_sizes, useful_subnet
from pipeline.search.subnets.macros import macros_of
from pipeline.search.subnets.map_macros import map_macros_of
from pipeline.targets.fitting import NothingFitsError, fit
from pipeline.tasks import task_of
from profiling.images import ImageSize

if TYPE_CHECKING:
    import torch

    from pipeline.networks.pretrained.module import SubnetModule
    from pipeline.search.subnets.channel_ranking import ChannelRanking
    from pipeline.search.supernet import Supernet


FINE_STEP = 2
"""The short side of a macro-architecture's input varies in steps of this many pixels."""
LEAST_SIDE = 24
FORCED = 1e3
"""Adding this to a score forces that choice, because it outweighs any score that α gives."""
SLIGHT = 0.1
"""The frozen blocks keep their full width if they use at most this share of the budget."""

_choices = lru_cache(64)(Choices)


class SubnetSearch(SearchSpace):
    def __init__(
        self,
        spec: SearchSpec,
        folder: Path | None,
        macro: MacroArchitecture | None = None,
        sources: dict[str, Source] | None = None,
    ) -> None:
        self.spec, self.folder, self.macro = spec, folder, macro
        self._sources = sources or {
            given: self._source(given) for given in (str(spec.pretrained), *spec.other_sources)
        }
        given = macro.source if macro and macro.source else str(spec.pretrained)
        self.source = self._sources.get(given) or self._source(given)
        self._rankings: dict[tuple[int, str, ImageSize], ChannelRanking] = {}
        self._by_macro: dict[MacroArchitecture, SubnetSearch] = {}

    @property
    def source_files(self) -> Sequence[str]:
        return [str(self._place_of(given) / name) for given in self._sources for name in FILES]

    @property
    def backbone(self) -> Backbone:
        return self._backbone.repadded if self.spec.plan.pads_after else self._backbone

    def choices(self, design: DesignSpec) -> Choices:
        last_block = self.macro.last_block if self.macro else None
        return _choices(self.backbone, last_block, task_of(design.shape).coarsest_stride)

    def read(self, stored: Stored) -> Subnet:
        genotype = stored["genotype"]
        backbone = self._backbone.repadded if genotype.get("pads_after") else self._backbone
        return (Fomo if genotype.get(FOMO) else Subnet)(backbone, tuple(genotype["widths"]))

    def macros(
        self, design: DesignSpec, photos: ImageSize, meter: Meter | None = None
    ) -> Iterator[MacroArchitecture | None]:
        """Yield macro-architectures from each backbone in turn, each one only once."""
        sizes, each = self._input_sizes(design, photos), []
        gives_a_map = task_of(design.shape).coarsest_stride is not None
        propose = map_macros_of if gives_a_map else macros_of
        for given in reversed(self._sources):
            # If only parameters or file size are limited, the default macro-architecture already
            # covers the first backbone.
            if design.budget.on_pixels.limits or given != self.source.given:
                backbone = self.within(MacroArchitecture(design.shape.size, given)).backbone
                each.append(dict.fromkeys(propose(given, backbone, design, sizes, meter)))
        others = filter(None, chain.from_iterable(zip_longest(*each)))
        # The default gives up depth to keep its pixels, which suits a map poorly.
        return chain(others, [None]) if gives_a_map else chain([None], others)

    def fixed_rival(
        self, design: DesignSpec, photos: ImageSize, meter: Meter
    ) -> tuple[Fomo, MacroArchitecture]:
        network = Fomo.of(self.backbone)
        for size in self._input_sizes(design, photos, self.spec.plan.image_side):
            own = replace(design, shape=design.shape.at(size))
            if own.fits(network) and own.budget.fits(meter(network, own.shape)):
                return network, MacroArchitecture(size, self.source.given, len(network.widths) - 1)
        raise NothingFitsError(f"{network} is over {design.budget} on every input.")

    def within(self, macro: MacroArchitecture | None) -> "SubnetSearch":
        if macro and macro not in self._by_macro:
            own = SubnetSearch(self.spec, self.folder, macro, self._sources)
            self._by_macro[macro] = own
        return self._by_macro[macro] if macro else self

    def largest_input(self, photos: ImageSize) -> ImageSize:
        return input_sizes(photos, self.spec.plan.image_side)[0]

    def smallest(self, design: DesignSpec) -> Subnet:
        return self.choices(design).smallest(design)

    def expected(self, design: DesignSpec) -> Subnet:
        return self.choices(design).plain_cut(design)

    def whole(self) -> Subnet:
        return Subnet(self.backbone, self.backbone.whole)

    def scores_shape(self, design: DesignSpec) -> tuple[int, ...]:
        return (self.choices(design).size,)

    def supernet(self, design: DesignSpec, dataset: Dataset, device: "torch.device") -> "Supernet":
        from pipeline.search.subnets.supernet import SubnetSupernet

        design = design.able_to_hold(self.smallest(design))
        # The ranking is copied, because the supernet moves it to the device.
        ranking = deepcopy(self._ranking(self.choices(design).reach(design) + 1, dataset))
        return SubnetSupernet(self.choices(design), ranking, design, device)

    def decoded(self, scores: Scores, design: DesignSpec) -> DecodedSubnets:
        scores = scores.copy()
        self.choices(design).split(scores)[0][: self._kept_whole(design), -1] += FORCED
        return DecodedSubnets(self.choices(design), scores, design.budget.ram_bytes)

    def other_shapes(
        self, known: Sequence[Candidate], scores: Scores, design: DesignSpec
    ) -> Iterator[Subnet]:
        """Yield the likeliest subnet for each deeper ending, as α favours those that learn fast."""
        used = {len(subnet.widths) - 1 for subnet in cast(Sequence[Subnet], known)}
        others = (
            end
            for end in self.choices(design).endings
            if min(used) < end <= self.choices(design).reach(design)
        )
        for end in (end for end in others if end not in used):
            forced = scores.copy()
            self.choices(design).split(forced)[1][end] += FORCED
            if design.fits(subnet := fit(self.decoded(forced, design), design)):
                yield subnet

    def input_size(
        self, design: Callable[[], DesignSpec], photos: Callable[[], ImageSize], meter: Meter | None
    ) -> ImageSize:
        return input_size(self.choices, own := design(), photos(), self._most_side(own), meter)

    def warning_about(self, found: Candidate, design: DesignSpec) -> str | None:
        depth = len(cast(Subnet, found).widths)
        if warning := task_of(design.shape).warning_about(self.backbone.stride_at(depth - 1)):
            return warning
        useful = len(useful_subnet(self.choices(design), design).widths)
        if not design.budget.on_pixels.limits or depth > useful / 2:
            return None
        is_timed = design.budget.latency_ms and not self.spec.target
        timed = (
            " If this machine was busy throughout, it overstated the latency." if is_timed else ""
        )
        return (
            f"At {design.shape.size} pixels the budget holds only {found}, which will score "
            f"poorly. Start a new run with a smaller --image-size, or raise the budget.{timed}"
        )

    def fetch(self) -> None:
        for source in self._sources.values():
            source.blocks()

    def save_source(self, folder: Path) -> None:
        for given, source in self._sources.items():
            source.save_source(folder / self._place_of(given))

    def inherit_weights(
        self, candidate: Candidate, body: "torch.nn.Module", dataset: Dataset
    ) -> None:
        subnet, network = cast(Subnet, candidate), cast("SubnetModule", body)
        self._ranking(len(subnet.widths), dataset).inherit_weights(subnet, network)
        # Only the leading blocks that are unchanged from the backbone may be frozen.
        intact = sum(takewhile(bool, map(int.__eq__, subnet.widths, subnet.backbone.whole)))
        intact = min(intact, DROPPED) if self._drops_a_stride else intact
        stride = self.spec.train.frozen_stride
        network.freeze(min(intact, subnet.backbone.blocks_reading(stride)))

    def _most_side(self, design: DesignSpec) -> int:
        return round(min(self.spec.plan.image_side, task_of(design.shape).enough_pixels))

    def _input_sizes(
        self, design: DesignSpec, photos: ImageSize, most_side: int = 0
    ) -> list[ImageSize]:
        if not self.spec.search.input_sizes:
            return [design.shape.size]
        sizes = input_sizes(photos, most_side or self._most_side(design), FINE_STEP)
        taken = dict.fromkeys(map(design.cost_model.input_near, sizes))
        return [size for size in taken if size.side >= LEAST_SIDE]

    def _kept_whole(self, design: DesignSpec) -> int:
        """Return the number of leading blocks that must keep their full width.

        Narrowing a block that would otherwise be frozen saves few weights. The block must then be
        trained, which takes 40% longer.
        """
        backbone = self.backbone
        count = backbone.blocks_reading(self.spec.train.frozen_stride)
        if not count or design.budget.on_pixels.limits:
            return 0
        return count if design.usage(Subnet(backbone, backbone.whole[:count])) <= SLIGHT else 0

    def _source(self, given: str) -> Source:
        return Source(given, self.folder and self.folder / self._place_of(given))

    def _place_of(self, given: str) -> Path:
        """Return the path of a backbone's copy, relative to the run's folder of backbones."""
        if given == self.spec.pretrained:
            return Path()
        return Path(f"other-{zlib.crc32(os.fsencode(given)):08x}")

    @property
    def _drops_a_stride(self) -> bool:
        return bool(self.macro and self.macro.drops_a_stride)

    @property
    def _backbone(self) -> Backbone:
        own = self.source.backbone
        return own.without_a_stride if self._drops_a_stride else own

    def _ranking(self, depth: int, dataset: Dataset) -> "ChannelRanking":
        from pipeline.search.subnets.channel_ranking import rank_channels

        if (key := (depth, dataset.manifest.fingerprint, dataset.shape.size)) not in self._rankings:
            blocks = self.source.blocks_as(backbone := self.backbone)
            self._rankings[key] = rank_channels(backbone, blocks, depth, dataset)
        return self._rankings[key]
