"""Parse amounts as people type them: `2.0M`, `2,000,000`, `500KB`, `2ms`, `128x96`.

On bad input, each parser raises a ValueError that describes the values it accepts.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from profiling.images import ImageSize

MIN_IMAGE_SIDE = 8
MAX_IMAGE_SIDE = 1024

_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_BYTES = {"": 1, "b": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30} | {
    prefix + suffix: _COUNTS[prefix] for prefix in "kmg" for suffix in ("", "b")
}
_MICROSECONDS = {"": 1000, "ms": 1000, "s": 10**6, "us": 1, "\N{GREEK SMALL LETTER MU}s": 1}

_GROUPED = r"[1-9]\d{0,2}(?:[,_ ]\d{3})+"
_QUANTITY = re.compile(rf"({_GROUPED}|\d+\.?\d*(?:e[+-]?\d{{1,2}})?|\.\d+)\s*([^\W\d]*)")


def _parse(text: str, units: Mapping[str, int], examples: str) -> Decimal:
    match = _QUANTITY.fullmatch(text.strip().casefold())
    # `1,500M` is refused, because its comma could be a decimal point or a thousands separator.
    if not match or match[2] not in units or (match[1].count(",") == 1 and units[match[2]] > 1):
        raise ValueError(f"an amount such as {examples}")
    return Decimal(re.sub("[,_ ]", "", match[1])) * units[match[2]]


def parse_count(text: str) -> int:
    examples = "2000000, 2,000,000, 2.0M or 250k"
    value = _parse(text, _COUNTS, examples)
    if value != int(value):
        raise ValueError(f"a whole number such as {examples}")
    return int(value)


def parse_number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise ValueError("a number such as 0.5")


def parse_share(text: str) -> float:
    """`95%`, `95` and `0.95` are all the same."""
    with suppress(ValueError):
        number = float(text.removesuffix("%").replace(",", "."))
        if 0 < (share := number / 100 if text.endswith("%") or number > 1 else number) < 1:
            return round(share, 10)
    raise ValueError("a share above 0 and under 100%, such as 95% or 0.95")


def parse_bytes(text: str) -> int:
    return int(_parse(text, _BYTES, "500KB, 1.5MB or 64KiB"))


def parse_milliseconds(text: str) -> float:
    return float(_parse(text, _MICROSECONDS, "2ms, 0.5ms or 300us") / 1000)


def parse_image_size(text: str) -> ImageSize:
    """Parse the side of a square, or a width and then a height, in the order that cameras use."""
    match = re.fullmatch(r"(\d+|1[,_]\d{3})(?:\.0*)?(?:\s*[x×*]\s*(\d+))?", text.strip().casefold())
    if not match:
        raise ValueError("a side or a width and a height, such as 96 or 128x96")
    size = ImageSize(height=parse_count(match[2] or match[1]), width=parse_count(match[1]))
    if not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in size):
        raise ValueError(f"from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} on each side")
    return size


def split_list(text: str) -> list[str]:
    """Split at commas, but not those that group a number's thousands."""
    return [item.strip() for item in re.findall(rf"\s*{_GROUPED}(?=\s*(?:,|$))|[^,]+", text)]


def short_count(count: int) -> str:
    """Return the shortest text that `parse_count` reads as exactly `count`."""
    unit = "M" if count >= 10**6 else "k" if count >= 10**3 else ""
    return min(
        f"{(Decimal(count) / _COUNTS[unit.lower()]).normalize():f}{unit}", str(count), key=len
    )
