"""A model card gives an exported model's classes, and says how to prepare an image for it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from profiling.crop import Crop
from profiling.errors import InputError
from profiling.images import RESIZE_RULE, ImageSize, ValueRange

FORMATS = {"crop": 2, "task": 3}
"""A card with one of these keys has that format, so that a program that would ignore the key
refuses the card. Any other card has format 1."""
USUAL_TASK = "classify"
CARD_FILE = "model.json"
INPUT_NAME = "image"
OUTPUT_NAME = "logits"
MODEL_FILES = {
    "fp32": "model.onnx",
    "fp16": "model.fp16.onnx",
    "uint8": "model.uint8.onnx",
    "int8": "model.int8.onnx",
}
"""This maps each precision to the name of its ONNX file."""
LITERT_FILE = "model.int8.tflite"
PROBABILITIES_FILE = "model.probabilities.tflite"
VELA_FILE = "model.vela.tflite"
LABELS_FILE = "labels.txt"
ALL_FILES = *MODEL_FILES.values(), LITERT_FILE
ANOTHER_SHAPE = 1.1
"""Two frames differ in shape if one's aspect ratio is this multiple of the other's."""


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    image_size: ImageSize
    channels: int
    model: str | None = None
    """This names the file to ship, which is the one that fits the run's budget."""
    unsure_below: float | None = None
    runtime: str | None = None
    """This names the runtime of the shipped file. None means ONNX Runtime."""
    value_range: ValueRange | None = None
    """If this is None, 16-bit images are scaled from 0 to 65,535, and floats from 0 to 1."""
    crop: Crop | None = None
    """This is the region of each frame that the model looks at. None means the whole frame."""
    task: str = USUAL_TASK
    thresholds: Mapping[str, float] = field(default_factory=dict, hash=False)
    """If a task chooses a threshold for each file, this has them by the files' names."""
    frame_aspect: float | None = None
    """If there is a crop, this is the training frames' width over their height."""

    def for_file(self, model: Path) -> "ModelCard":
        return replace(self, unsure_below=self.thresholds.get(model.name, self.unsure_below))

    def warning_about(self, frame: ImageSize) -> str | None:
        """In a frame of another shape, the crop probably frames something else."""
        aspect = frame.width / frame.height
        if abs(math.log(aspect / (self.frame_aspect or aspect))) < math.log(ANOTHER_SHAPE):
            return None
        return (
            f"A frame of {frame} has another shape than the training frames, which were "
            f"{self.frame_aspect:.2f} times as wide as high, so the crop may miss its subject. "
            "Give whole frames that show the same view."
        )

    @property
    def resize_rule(self) -> str:
        values = " (16-bit or float values from {} to {}, clipped)".format(
            *self.value_range or (0, 0)
        )
        rule = RESIZE_RULE.replace("8 bits", f"8 bits{values}") if self.value_range else RESIZE_RULE
        if not self.crop:
            return rule
        region = (
            f"the region {self.crop} (x, y, width and height, as shares of the frame, with each "
            "edge rounded to the nearest pixel)"
        )
        return rule.replace("the whole image", region).replace("no crop, ", "")

    def to_json(self) -> dict[str, object]:
        """Return the content of model.json.

        An ONNX file's metadata has the same content, except for the keys that are known only after
        the export, which are `model` and those that follow it.
        """
        later = {
            "model": self.model,
            "unsure_below": self.unsure_below,
            "runtime": self.runtime,
            "thresholds": dict(self.thresholds) or None,
            "frame_aspect": self.frame_aspect,
        }
        stored = {
            **({"task": self.task} if self.task != USUAL_TASK else {}),
            "classes": list(self.classes),
            **self.image_size.json_keys(),
            "channels": self.channels,
            "resize": self.resize_rule,
            **({"value_range": list(self.value_range)} if self.value_range else {}),
            **({"crop": list(self.crop)} if self.crop else {}),
            **{key: value for key, value in later.items() if value is not None},
        }
        return {"format": _format_for(stored), **stored}

    def to_metadata(self) -> dict[str, str]:
        """Return the card as ONNX metadata. That holds only text, so other values become JSON."""
        return {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in self.to_json().items()
        }


def _format_for(keys: Iterable[str]) -> int:
    return max(FORMATS.get(key, 1) for key in keys)


def read_card(path: Path) -> ModelCard:
    mend = "Copy the whole bundle folder again."
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] not in (1, newest := _format_for(stored)):
            raise InputError(
                f"{path} has format {stored['format']}, and this program reads "
                f"{newest}. Use the device.pyz that came with it."
            )
        sides = (stored["image_size"] or stored[key] for key in ("image_height", "image_width"))
        size = ImageSize(*map(int, sides))
        later = str(stored.get("model", "")) or None, float(stored.get("unsure_below", 0)) or None
        black, white = (+value for value in stored.get("value_range", (0, 0)))
        crop = Crop(*map(float, stored["crop"])) if "crop" in stored else None
        if crop and not crop.is_in_the_frame:
            raise ValueError("its crop is not inside the frame")
        last = stored.get("runtime"), (black, white) if black < white else None
        first = tuple(stored["classes"]), size, int(stored["channels"])
        return replace(
            ModelCard(*first, *later, *last, crop, stored.get("task", USUAL_TASK)),
            thresholds={name: float(x) for name, x in dict(stored.get("thresholds", {})).items()},
            frame_aspect=abs(float(stored.get("frame_aspect", 0))) or None,
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {mend}") from error
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged ({error!r}). {mend}") from error


def default_model(folder: Path, card: ModelCard) -> Path:
    """Return the shipped file or, if it was not copied to the device, the most precise file."""
    for name in filter(None, (card.model, *ALL_FILES)):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"There is no model in {folder}. Copy the whole bundle folder, or name one.")
