"""`--crop` as people type it, and as fractions of the frame.

An option is kept as four numbers. They are fractions if none is above 1, and otherwise pixels.
"""

import math
import re
from collections.abc import Sequence

from profiling.crop import DIGITS, Crop
from profiling.errors import InputError
from profiling.images import ImageSize

_WHOLE_FRAME = Crop(0, 0, 1, 1)
_FORM = "X,Y,WIDTH,HEIGHT in pixels or in percentages, such as 200,80,64,48 or 10%,20%,50%,40%"
_NUMBER = re.compile(r"(-?(?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e-\d+)?)(%|px|)")


def parse_crop(value: object) -> Crop:
    """Raise a ValueError that says what was wanted. A config file may give a list."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    text = re.sub(r"\s+(?=%|px)", "", text.lower()).strip().strip("()[]").strip()
    items = re.split(r"\s*[,;]\s*|\s+", text)
    found = [match for item in items if (match := _NUMBER.fullmatch(item))]
    if len(found) != 4 or len(items) != 4:
        other = " (the random shift in training is augment.crop)" if text.isdecimal() else ""
        raise ValueError(_FORM + other)
    in_percent = {match[2] == "%" for match in found if float(match[1])}
    if len(in_percent) > 1:
        raise ValueError("all in pixels, or have a % after every number")
    scale = 100 if True in in_percent else 1
    crop = Crop(*(round(float(match[1]) / scale, DIGITS) for match in found))
    if min(crop.width, crop.height) <= 0:
        raise ValueError("a region whose width and height are above 0")
    if scale == 1 and is_in_pixels(crop):
        if any(number < 0 or number != math.floor(number) for number in crop):
            raise ValueError("in whole pixels, counted from 0,0 at the top left of the frame")
    elif not crop.is_in_the_frame:
        raise ValueError("inside the frame, with X + WIDTH and Y + HEIGHT from 0 to 100%")
    return crop


def is_in_pixels(crop: Sequence[float] | None) -> bool:
    return max(crop or [0]) > 1


def in_fractions(crop: Sequence[float] | None, frame: ImageSize | None) -> Crop | None:
    """Convert an option. `frame` is the photos' size, which only a crop in pixels needs."""
    if crop and is_in_pixels(crop):
        assert frame
        x, y, width, height = map(int, crop)
        if x + width > frame.width or y + height > frame.height:
            raise InputError(
                f"--crop {x},{y},{width},{height} reaches to {x + width},{y + height}, which is "
                f"outside the photos' {frame} pixels. Give X,Y,WIDTH,HEIGHT, where X,Y is the "
                "region's top left corner."
            )
        sides = (frame.width, frame.height) * 2
        crop = [round(pixels / side, DIGITS) for pixels, side in zip(crop, sides, strict=True)]
    return Crop(*crop) if crop and tuple(crop) != _WHOLE_FRAME else None
