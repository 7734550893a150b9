"""A pretrained network, as a run searches within it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import DesignSpec
from pipeline.networks.pretrained.source import FILES, Source
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.search.space import Meter, Scores, SearchSpace
from pipeline.search.subnets.choices import Choices
from pipeline.search.subnets.decoder import DecodedSubnets
from pipeline.search.subnets.input_size import input_size, useful_subnet
from pipeline.settings.schema import Settings
from pipeline.targets.fitting import fit
from profiling.images import ImageSize

if TYPE_CHECKING:
    import torch

    from pipeline.networks.pretrained.module import SubnetModule
    from pipeline.search.subnets.channel_ranking import ChannelRanking
    from pipeline.search.supernet import Supernet


class SubnetSearch(SearchSpace):
    source_files: Sequence[str] = FILES

    def __init__(self, settings: Settings, folder: Path | None) -> None:
        self.settings, self.source = settings, Source(str(settings.pretrained), folder)
        self._rankings: dict[tuple[int, str], ChannelRanking] = {}

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.source.backbone)

    def read(self, stored: Stored) -> Subnet:
        return Subnet(self.choices.backbone, tuple(stored["genotype"]["widths"]))

    def smallest(self, spec: DesignSpec) -> Subnet:
        return self.choices.smallest(spec)

    def expected(self, spec: DesignSpec) -> Subnet:
        return self.choices.plain_cut(spec)

    def whole(self) -> Subnet:
        return Subnet(self.choices.backbone, self.choices.backbone.whole)

    def scores_shape(self, spec: DesignSpec) -> tuple[int, ...]:
        return (self.choices.size,)

    def supernet(self, spec: DesignSpec, dataset: Dataset, device: "torch.device") -> "Supernet":
        from pipeline.search.subnets.supernet import SubnetSupernet

        spec = spec.able_to_hold(self.smallest(spec))
        ranking = self._ranking(self.choices.reach(spec) + 1, dataset)
        return SubnetSupernet(self.choices, ranking, spec, device)

    def decoded(self, scores: Scores, spec: DesignSpec) -> DecodedSubnets:
        return DecodedSubnets(self.choices, scores)

    def other_shapes(
        self, known: Sequence[Candidate], scores: Scores, spec: DesignSpec
    ) -> Iterator[Subnet]:
        """The likeliest subnet with each other ending. α favours the endings that learn soonest."""
        used = {len(subnet.widths) - 1 for subnet in cast(Sequence[Subnet], known)}
        others = (
            end for end in self.choices.endings if min(used) < end <= self.choices.reach(spec)
        )
        for end in (end for end in others if end not in used):
            forced = scores.copy()
            self.choices.split(forced)[1][end] += 1e3
            if spec.fits(subnet := fit(self.decoded(forced, spec), spec)):
                yield subnet

    def input_size(
        self, spec: Callable[[], DesignSpec], photos: Callable[[], ImageSize], meter: Meter | None
    ) -> ImageSize:
        return input_size(self.choices, spec(), photos(), self.settings.plan.image_side, meter)

    def warning_about(self, found: Candidate, spec: DesignSpec) -> str | None:
        depth = len(cast(Subnet, found).widths)
        useful = len(useful_subnet(self.choices, spec).widths)
        if not spec.budget.on_pixels.limits or depth > useful / 2:
            return None
        is_timed = spec.budget.latency_ms and not self.settings.target
        timed = " If this machine was busy, it overstated the latency." if is_timed else ""
        return (
            f"At {spec.shape.size} pixels the budget holds only {found}, which will score poorly. "
            f"Start a new run with a smaller --image-size, or raise the budget.{timed}"
        )

    def fetch(self) -> None:
        self.source.blocks()

    def save_source(self, folder: Path) -> None:
        self.source.save_source(folder)

    def inherit_weights(
        self, candidate: Candidate, body: "torch.nn.Module", dataset: Dataset
    ) -> None:
        subnet, network = cast(Subnet, candidate), cast("SubnetModule", body)
        if (key := (len(subnet.widths), dataset.fingerprint)) not in self._rankings:
            self._rankings[key] = self._ranking(len(subnet.widths), dataset)
        self._rankings[key].inherit_weights(subnet, network)
        network.freeze(self.settings.train.frozen_stride)

    def _ranking(self, depth: int, dataset: Dataset) -> "ChannelRanking":
        from pipeline.search.subnets.channel_ranking import rank_channels

        return rank_channels(self.choices.backbone, self.source.blocks(), depth, dataset)
