"""Run a bundle's model on paths, PIL images and camera frames, on the host or a device."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from profiling.card import CARD_FILE, ModelCard, default_model, read_card
from profiling.decoding import answers
from profiling.errors import InputError
from profiling.frames import picture_of
from profiling.images import BILINEAR, ImageSize, open_image, prepare_image, upright_size
from profiling.runtimes.registry import RUNTIMES, logits_of, usual_runtime
from profiling.runtimes.runner import Images

Picture = str | os.PathLike[str] | Image.Image | NDArray[Any]


class Classifier:
    """A classifier runs the bundle's shipped file, or the file of the bundle that `model` names."""

    def __init__(
        self, bundle: str | os.PathLike[str], model: str | os.PathLike[str] | None = None
    ) -> None:
        folder = Path(bundle, "bundle") if Path(bundle, "bundle").is_dir() else Path(bundle)
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder. Give a run's bundle, which has {CARD_FILE}."
            )
        self._card = read_card(folder / CARD_FILE)
        self._model = folder / model if model else default_model(folder, self._card)
        if not self._model.is_file():
            raise InputError(f"There is no file {self._model}. Name one of the bundle's models.")
        self._lock = threading.Lock()
        self._runner = RUNTIMES[usual_runtime(self._model, self._card.runtime)].load(
            self._model, None
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self._card.classes

    def predict(
        self,
        image: Picture,
        *,
        bgr: bool = False,
        format: str | None = None,
        width: int | None = None,
    ) -> Any:
        """Return an `Answer` or, if the model locates objects, a `Located`. Any thread may call.

        `image` is a path, a PIL image, or a uint8 or uint16 array. An array is height x width,
        optionally with a last axis of 1, 3 or 4 channels. Its colours are RGB, or in OpenCV's order
        if `bgr` is true. `format` states an array's layout explicitly, as one of rgb, bgr, grey,
        yuv420, yuv420-video and yuv422. A model that has a `value_range` also takes grey floats.
        If an array's rows are padded, as picamera2's may be, `width` is the picture's own width.
        """
        pixels, frame = _prepared(self._card, image, bgr, format, width)
        is_flat = isinstance(image, np.ndarray) and image.shape[2:] in ((), (1,))
        if is_flat and format is None and self._card.channels == 3:
            warnings.warn(
                "This frame is taken for a grey picture, but the model was trained on colour. "
                'If it is YUV, give format="yuv420". If it is grey, give format="grey".',
                stacklevel=2,
            )
        if warning := self._card.warning_about(frame):
            warnings.warn(warning, stacklevel=2)
        with self._lock:
            # LiteRT's interpreter has one set of tensors, so only one thread may use it at a time.
            logits = logits_of(self._runner, pixels[None])
        return answers(self._card, self._model, logits, [frame])[0]


def pixels_for(
    card: ModelCard, image: Picture, bgr: bool = False, format: str | None = None
) -> Images:
    return _prepared(card, image, bgr, format)[0]


def _prepared(
    card: ModelCard,
    image: Picture,
    bgr: bool = False,
    format: str | None = None,
    width: int | None = None,
) -> tuple[Images, ImageSize]:
    """Return the model's input, and the size of the upright image."""
    if (format, width) != (None, None) and not isinstance(image, np.ndarray):
        name = "width" if format is None else "format"
        raise InputError(
            f"`{name}` applies only to arrays. Leave it out for a file or a PIL image."
        )
    if isinstance(image, str | os.PathLike):
        with open_image(Path(image)) as opened:
            return _prepared(card, opened)
    if not isinstance(image, Image.Image):
        image = picture_of(image, format, bgr, bool(card.value_range), width)
    how = card.image_size, card.channels, BILINEAR, card.value_range, card.crop
    return prepare_image(image, *how), upright_size(image)


def readable(
    card: ModelCard, paths: Sequence[Path], skip: Callable[[str], None]
) -> tuple[list[Path], Images, list[ImageSize]]:
    """Return the readable files, their pixels and their sizes. `skip` is told of each other."""
    found = {}
    for index, path in enumerate(paths):
        try:
            found[index] = _prepared(card, path)
        except InputError as error:
            skip(str(error))
        except MemoryError:
            skip(f"Cannot read {path}: there is too little memory to decode it. Scale it down.")
    pixels = np.array([own for own, _ in found.values()], np.uint8)
    pixels = pixels.reshape(-1, *card.image_size, card.channels)
    return [paths[index] for index in found], pixels, [size for _, size in found.values()]
