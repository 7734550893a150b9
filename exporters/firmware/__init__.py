"""A LiteRT file as C source, with a classifier for LiteRT for Microcontrollers."""

import hashlib
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

import numpy as np
from PIL import Image

from profiling.card import ModelCard
from profiling.images import ImageSize, fit_image
from profiling.runtimes.litert_runner import LiteRtRunner
from profiling.runtimes.runner import Images, model_input

FILES = (
    *("model.h", "model.c", "classifier.h", "example.cc"),
    *("CMakeLists.txt", "idf_component.yml", "library.properties"),
)
TEST_SIDE = 24
"""Of the stored image, which is enlarged to the input."""
_BYTES_A_LINE = 24
_RESOLVER_NAMES = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "MAX_POOL_2D": "MaxPool2D",
    "AVERAGE_POOL_2D": "AveragePool2D",
}
"""Any other operator's is its own in camel case."""


class BoardArena(NamedTuple):
    condition: str
    """That holds in the C preprocessor when compiling for the board."""
    name: str
    arena_bytes: int


def firmware_files(
    content: bytes, card: ModelCard, image: Images, arenas: Sequence[BoardArena]
) -> dict[str, str]:
    """By their names. `content` is the LiteRT file, and `image` is for its self-test.

    The first of `arenas` whose condition holds counts, or else the last.
    """
    from exporters.writers.litert_reading import about_file, peak_tensor_bytes  # Needs LiteRT.

    operators, scale, zero = about_file(content)
    calls = (_RESOLVER_NAMES.get(name) or name.title().replace("_", "") for name in operators)
    stored = fit_image(Image.fromarray(image.squeeze()), ImageSize.of(TEST_SIDE), card.channels)
    rows, columns = (np.arange(side) * TEST_SIDE // side for side in card.image_size)
    logits = LiteRtRunner(content, reference=True).run(
        model_input(stored[None, rows][:, :, columns])
    )
    values = {
        **card.image_size._asdict(),
        "channels": card.channels,
        "class_count": len(card.classes),
        "class_names": "\n".join(f"    {_literal(name)}," for name in card.classes),
        "arenas": _by_board(arenas),
        "least_arena_bytes": peak_tensor_bytes(content),
        "model_bytes": len(content),
        "model_data": _array(content),
        "sha256": hashlib.sha256(content).hexdigest(),
        "crc32": f"0x{zlib.crc32(content):08x}u",
        "test_side": TEST_SIDE,
        "test_image": _array(stored.tobytes()),
        "test_output": _array(np.rint(logits[0] / scale + zero).astype(int).tolist()),
        "unsure_below": f"{card.unsure_below or 0:.7e}f",
        "odds_a_level": f"{math.exp(-min(scale, 80)):.8e}f",
        "operator_count": len(operators),
        "operators": "\n".join(f"  resolver.Add{call}();" for call in calls),
    }
    templates = {
        name: resources.files(__name__).joinpath(name).read_text("utf-8") for name in FILES
    }
    return {name: Template(text).substitute(values) for name, text in templates.items()}


def _by_board(arenas: Sequence[BoardArena]) -> str:
    """The last is written first, for a reader who wants one figure."""

    def defined(each: BoardArena) -> Iterable[str]:
        return f"#define MODEL_ARENA_BYTES {each.arena_bytes}", f'#define MODEL_BOARD "{each.name}"'

    *boards, other = arenas
    any_board = " || \\\n      ".join(f"defined({each.condition})" for each in boards)
    lines = [f"#if !({any_board or 0})", *defined(other)]
    for each in boards:
        lines += f"#elif defined({each.condition})", *defined(each)
    return "\n".join([*lines, "#endif"])


def _array(values: Sequence[int]) -> str:
    lines = (values[i : i + _BYTES_A_LINE] for i in range(0, len(values), _BYTES_A_LINE))
    return "\n".join(f"    {','.join(map(str, line))}," for line in lines)


def _literal(text: str) -> str:
    """In UTF-8. Octal escapes end after three digits, and leave no quote, trigraph or comment."""
    escaped = re.sub(rb"[^\w .,-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
