"""A LiteRT file as C source, with an example for LiteRT for Microcontrollers."""

import math
import re
from importlib import resources
from string import Template

from profiling.card import ModelCard

FILES = "model.h", "model.c", "example.cc"
_BYTES_A_LINE = 24
_RESOLVER_NAMES = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "MAX_POOL_2D": "MaxPool2D",
    "AVERAGE_POOL_2D": "AveragePool2D",
}
"""Any other operator's is its own in camel case."""


def firmware_files(content: bytes, card: ModelCard, arena_bytes: int) -> dict[str, str]:
    """By their names. `content` is the LiteRT file."""
    from exporters.writers.litert import about_file  # Needs the `litert` extra.

    operators, scale, _ = about_file(content)
    lines = (content[i : i + _BYTES_A_LINE] for i in range(0, len(content), _BYTES_A_LINE))
    calls = (_RESOLVER_NAMES.get(name) or name.title().replace("_", "") for name in operators)
    values = {
        **card.image_size._asdict(),
        "channels": card.channels,
        "class_count": len(card.classes),
        "class_names": "\n".join(f"    {_literal(name)}," for name in card.classes),
        "arena_bytes": arena_bytes,
        "model_bytes": len(content),
        "model_data": "\n".join(f"    {','.join(map(str, line))}," for line in lines),
        "unsure_below": f"{card.unsure_below or 0:.7e}f",
        "odds_a_level": f"{math.exp(-min(scale, 80)):.8e}f",
        "operator_count": len(operators),
        "operators": "\n".join(f"  resolver.Add{call}();" for call in calls),
    }
    templates = {
        name: resources.files(__name__).joinpath(name).read_text("utf-8") for name in FILES
    }
    return {name: Template(text).substitute(values) for name, text in templates.items()}


def _literal(text: str) -> str:
    """In UTF-8. Octal escapes end after three digits, and leave no quote, trigraph or comment."""
    escaped = re.sub(rb"[^\w .,-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
