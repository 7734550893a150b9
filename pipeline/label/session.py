"""Everything that the page can ask for, as functions from plain data to plain data."""

import io
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from pipeline.config.crops import in_fractions, parse_crop
from pipeline.data.cache.decoding import Files, median_size
from pipeline.label import summary
from pipeline.label.adviser import Adviser
from pipeline.label.grouping import reduced
from pipeline.label.labelling import Change, Labelling
from pipeline.label.messages import Assignment, Reading
from pipeline.label.screens import Screen, Screens
from profiling.crop import Crop
from profiling.errors import InputError
from profiling.images import ImageSize, ValueRange, open_image, upright_size

SIDES = {"small": 256, "large": 1400}

Share = Annotated[float, Field(ge=0, le=1)]
Pixel = Annotated[float, Field(ge=0, le=10**6)]
Json = dict[str, Any]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ScreenRequest(Request):
    view: Literal["label", "test", "review", "labelled"] = "label"
    skipped: set[int] = set()
    name: str = ""
    status: str = ""
    start: int = Field(0, ge=0)


class PhotoChange(Request):
    id: int = Field(ge=0)
    version: str = ""
    label: str = ""
    status: Literal["", "confirmed", "no class", "drop"] = ""
    marks: tuple[tuple[str, Pixel, Pixel, Pixel, Pixel], ...] | None = None


class LabelRequest(Request):
    changes: list[PhotoChange]


class UndoRequest(Request):
    step: int


class ClassRequest(Request):
    name: str
    old: str | None = None
    shown: list[int] = []


class CropRequest(Request):
    crop: tuple[Share, Share, Share, Share] | None


class Session:
    def __init__(
        self,
        work: Labelling,
        teacher: str | None,
        device: str,
        value_range: ValueRange | None,
        run_options: Sequence[str],
        warnings: Sequence[str],
    ) -> None:
        self.work, self.teacher, self.device = work, None if work.has_marks else teacher, device
        self.value_range, self.run_options, self.warnings = value_range, run_options, warnings
        self._restarting = threading.Lock()
        self.screens = Screens(work, self._adviser())

    @property
    def crop(self) -> Crop | None:
        text = self.work.book.settings.get("crop")
        return parse_crop(text) if text else None

    def close(self) -> None:
        self.screens.adviser.close()

    def state(self) -> Json:
        work, book, adviser = self.work, self.work.book, self.screens.adviser
        with work.current(adviser.groups):
            counts, progress = summary.counts_of(work), self.screens.progress
            restored = (
                f"Another program saved {book.file.name} without the latest labels of "
                f"{book.restored:,} photos. They have been put back."
            )
            teacher = summary.about_the_teacher(adviser.reading, progress) if self.teacher else ()
            return counts | {
                "file": book.file.name,
                "has_marks": work.has_marks,
                "crop": self.crop,
                "teacher": list(teacher),
                "advice": summary.advice(work, counts, progress),
                "trouble": book.trouble,
                "notices": [*self.warnings, *[restored] * bool(book.restored)],
            }

    def finish(self) -> Json:
        self.screens.measure()
        return self.ending() | {"state": self.state()}

    def ending(self) -> Json:
        with self.work.current(self.screens.adviser.groups):
            has_a_teacher = bool(self.teacher and not self.screens.adviser.reading.problem)
            counts = summary.counts_of(self.work)
            return {
                "command": summary.run_command(self.work, self.run_options, has_a_teacher),
                "obstacles": list(summary.obstacles(self.work, counts)),
                "cautions": list(summary.cautions(self.work, counts)),
            }

    def screen(self, asked: ScreenRequest) -> Json:
        if asked.view == "review":
            found = self.screens.to_review()
        elif asked.view == "labelled":
            found = self.screens.labelled(asked.name, asked.status, asked.start)
        else:
            found = self.screens.to_label(asked.skipped, wants_a_test=asked.view == "test")
        return self._shown(found) | {"state": self.state()}

    def label(self, asked: LabelRequest) -> Json:
        changes = [
            Change(self._known(x.id), x.version, x.label, x.status, x.marks) for x in asked.changes
        ]
        with self.work.current():
            step, conflicts = self.work.label(changes)
        return self._changed(change.photo for change in changes) | {
            "step": step,
            "conflicts": conflicts,
        }

    def undo(self, asked: UndoRequest) -> Json:
        with self.work.current():
            photos = self.work.undo(asked.step)
        return self._changed(photos)

    def name_a_class(self, asked: ClassRequest) -> Json:
        with self.work.current():
            if asked.old is None:
                name, step = self.work.add_class(asked.name)
                done: Json = {"name": name, "step": step}
            else:
                done = {"step": self.work.rename(asked.old, asked.name)}
        return self._changed(map(self._known, asked.shown)) | done

    def set_crop(self, asked: CropRequest) -> Json:
        """The teacher then starts again, since it looks at the same region as a model will."""
        try:
            crop = asked.crop and in_fractions(parse_crop(asked.crop), None)
        except ValueError as error:
            raise InputError(f"The crop must be {error}.") from error
        with self._restarting:
            with self.work.current():
                self.work.book.commit({}, crop=crop and str(crop))
            self.close()
            self.screens = Screens(self.work, self._adviser())
        return self._changed(())

    def picture(self, photo: int, size: str) -> bytes:
        """A small picture shows only the crop, and a large one the whole frame."""
        file = self.work.photos[self._known(photo)].file
        crop = self.crop if size == "small" and not self.work.has_marks else None
        whole = self._size_of(photo).cropped(crop)
        scale = min(1, SIDES[size] / max(whole))
        own = ImageSize(*(max(1, round(scale * side)) for side in whole))
        picture = Image.fromarray(reduced(file, own, crop, self.value_range))
        picture.save(content := io.BytesIO(), "JPEG", quality=90)
        return content.getvalue()

    def _size_of(self, photo: int) -> ImageSize:
        if not (file := self.work.photos[photo].file).is_file():  # A pipe would never be read.
            raise InputError(f"{file} is missing.")
        with open_image(file) as image:
            return upright_size(image)

    def _known(self, photo: int) -> int:
        if not 0 <= photo < len(self.work.photos):
            raise InputError("There is no such photo. Load the page again.")
        return photo

    def _adviser(self) -> Adviser:
        files, groups = [x.file for x in self.work.photos], [x.group for x in self.work.photos]
        size = median_size(Files(self.work.book.file.parent, list(map(str, files))), self.crop)
        how = self.teacher, self.device, size, self.crop, self.value_range
        adviser = Adviser(Assignment(files, groups, *how))
        if not self.teacher:
            adviser.reading = Reading(problem="There is no teacher.")
        return adviser

    def _changed(self, photos: Iterable[int]) -> Json:
        with self.work.current():
            described = list(map(self._described, photos))
        return {"photos": described, "state": self.state()}

    def _shown(self, screen: Screen) -> Json:
        with self.work.current():
            sections: list[Json] = [
                {
                    "kind": kind,
                    "name": name,
                    "photos": [
                        self._described(x) | {"suggested": own} for x, own in photos.items()
                    ],
                }
                for kind, photos, name in screen.sections
            ]
        for photo in (x for section in sections for x in section["photos"] if self.work.has_marks):
            with suppress(InputError):
                photo["height"], photo["width"] = self._size_of(photo["id"])
        return {"kind": screen.kind, "sections": sections, "more": screen.more}

    def _described(self, photo: int) -> Json:
        record = self.work.record(photo)
        known = {
            "id": photo,
            "name": self.work.photos[photo].name,
            "version": self.work.version(photo),
        }
        return known | {key: getattr(record, key) for key in ("label", "status", "split", "marks")}
