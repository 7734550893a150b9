"""A pretrained network, as a run searches within it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import Room
from pipeline.networks.pretrained.part import Part
from pipeline.networks.pretrained.source import FILES, Source
from pipeline.search.parts.choices import Choices
from pipeline.search.parts.decoder import DecodedParts
from pipeline.search.parts.input_size import input_size, useful_part
from pipeline.search.space import Meter, Scores, SearchSpace
from pipeline.settings.schema import Settings
from pipeline.targets.fitting import fit
from profiling.images import ImageSize

if TYPE_CHECKING:
    import torch

    from pipeline.networks.pretrained.module import PartNetwork
    from pipeline.search.parts.survey import Survey
    from pipeline.search.supernet import Supernet


class PartSearch(SearchSpace):
    kept_files: Sequence[str] = FILES

    def __init__(self, settings: Settings, folder: Path | None) -> None:
        self.settings, self.source = settings, Source(str(settings.pretrained), folder)
        self._surveys: dict[tuple[int, str], Survey] = {}

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.source.backbone)

    def read(self, stored: Stored) -> Part:
        return Part(self.choices.backbone, tuple(stored["genotype"]["widths"]))

    def smallest(self, room: Room) -> Part:
        return self.choices.smallest(room)

    def expected(self, room: Room) -> Part:
        return self.choices.plain_cut(room)

    def whole(self) -> Part:
        return Part(self.choices.backbone, self.choices.backbone.whole)

    def scores_shape(self, room: Room) -> tuple[int, ...]:
        return (self.choices.size,)

    def supernet(self, room: Room, dataset: Dataset, device: "torch.device") -> "Supernet":
        from pipeline.search.parts.supernet import PartSupernet

        room = room.able_to_hold(self.smallest(room))
        survey = self._survey(self.choices.reach(room) + 1, dataset)
        return PartSupernet(self.choices, survey, room, device)

    def decoded(self, scores: Scores, room: Room) -> DecodedParts:
        return DecodedParts(self.choices, scores)

    def other_shapes(
        self, known: Sequence[Candidate], scores: Scores, room: Room
    ) -> Iterator[Part]:
        """The likeliest part with each other ending. α favours the endings that learn soonest."""
        used = {len(part.widths) - 1 for part in cast(Sequence[Part], known)}
        others = (
            end for end in self.choices.endings if min(used) < end <= self.choices.reach(room)
        )
        for end in (end for end in others if end not in used):
            forced = scores.copy()
            self.choices.split(forced)[1][end] += 1e3
            if room.fits(part := fit(self.decoded(forced, room), room)):
                yield part

    def input_size(
        self, room: Callable[[], Room], photos: Callable[[], ImageSize], meter: Meter | None
    ) -> ImageSize:
        return input_size(self.choices, room(), photos(), self.settings.plan.image_side, meter)

    def misgiving(self, found: Candidate, room: Room) -> str | None:
        depth, useful = len(cast(Part, found).widths), len(useful_part(self.choices, room).widths)
        if not room.budget.on_pixels.limits or depth > useful / 2:
            return None
        is_timed = room.budget.latency_ms and not self.settings.target
        timed = " If this machine was busy, it overstated the latency." if is_timed else ""
        return (
            f"At {room.shape.size} pixels the budget holds only {found}, which will score poorly. "
            f"Start a new run with a smaller --image-size, or raise the budget.{timed}"
        )

    def fetch(self) -> None:
        self.source.links()

    def keep(self, folder: Path) -> None:
        self.source.keep(folder)

    def pass_on(self, candidate: Candidate, body: "torch.nn.Module", dataset: Dataset) -> None:
        part, network = cast(Part, candidate), cast("PartNetwork", body)
        if (key := (len(part.widths), dataset.fingerprint)) not in self._surveys:
            self._surveys[key] = self._survey(len(part.widths), dataset)
        self._surveys[key].pass_on(part, network)
        network.freeze(self.settings.train.frozen_stride)

    def _survey(self, depth: int, dataset: Dataset) -> "Survey":
        from pipeline.search.parts.survey import survey

        return survey(self.choices.backbone, self.source.links(), depth, dataset)
