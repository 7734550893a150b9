"""Small pictures of a user's images, stored as text so that a page needs no data."""

import base64
import io
from dataclasses import dataclass

from PIL import Image

from profiling.runtimes.runner import Images

MOST_SIDE = 160


@dataclass(frozen=True)
class Photo:
    caption: str
    jpeg: str
    """The JPEG file's bytes, in base 64."""

    @staticmethod
    def of(pixels: Images, caption: str) -> "Photo":
        picture, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
        picture.thumbnail((MOST_SIDE, MOST_SIDE))
        picture.save(file, "JPEG", quality=88)
        return Photo(caption, base64.b64encode(file.getvalue()).decode())

    @staticmethod
    def of_mistake(pixels: Images, label: str, answer: str, probability: float) -> "Photo":
        return Photo.of(pixels, f"{label}, taken for {answer} ({probability:.2f})")
