"""Write the bundle, which is the folder that a user copies to a device."""

import io
import re
import shutil
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from string import Template

import profiling
from exporters import firmware
from profiling.card import (
    ALL_FILES,
    CARD_FILE,
    LABELS_FILE,
    PROBABILITIES_FILE,
    VELA_FILE,
    ModelCard,
)
from profiling.files import replacing, sha256, write_bytes, write_json, write_text
from profiling.images import ImageSize
from profiling.runtimes.engines import engine_beside, record_beside
from profiling.timing.calibration import NETWORKS_FILE

PROGRAM_FILE = "device.pyz"
FIRMWARE_FOLDER = "micro"
FRIGATES_INPUT = ImageSize(224, 224)

_MAIN = """\
import sys
from pathlib import Path

if sys.version_info < (3, 10):
    sys.exit("device.pyz needs Python 3.10 or later.")
try:
    from profiling.device import main
except ModuleNotFoundError as error:
    sys.exit(str(error) + ". Install what device.pyz needs: pip install numpy pillow")

sys.exit(main(Path(__file__).resolve().parents[1]))
"""
_CLASSIFIER = """\
from profiling.classifier import Classifier
from profiling.errors import InputError, RunError

__all__ = ["Classifier", "InputError", "RunError"]
"""
_ABOUT_CROP = """\
The model looks at one region of the frame: {} as x, y, width and height.
Give whole frames, at any resolution. The programs and examples in this folder cut that region out.
The frames must show the same view as the training photos, so keep the camera's aspect ratio.

"""
_CROP_IN_CPP = """\
  // Cut out the region that the model looks at. Its edges are in millionths of the frame.
  auto span = [](int64_t start, int64_t end, int side) {{
    const int first = std::min<int>((start * side + 500000) / 1000000, side - 1);
    return cv::Range(first, std::max<int>((end * side + 500000) / 1000000, first + 1));
  }};
  picture = picture(span({1}, {3}, picture.rows), span({0}, {2}, picture.cols)).clone();
"""


@dataclass(frozen=True)
class Extras:
    """A target adds these things to the standard bundle."""

    models: Mapping[str, bytes] = field(default_factory=dict)
    """These are more forms of the shipped file, by their names."""
    firmware: Mapping[str, str] = field(default_factory=dict)
    """This maps the name of each file in the firmware's folder to its text."""
    readme: str = ""
    runtime_package: str = "onnxruntime"
    """The device must install this package to run the shipped file."""
    networks: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    """`device.pyz calibrate` times these networks. They are keyed by runtime, then by file name."""
    on_its_board: str = ""
    """This section of the README comes first, and `readme` follows the section on Python."""


def write_bundle(
    folder: Path,
    card: ModelCard,
    files: Mapping[str, Path],
    max_bytes: int | None = None,
    extras: Extras | None = None,
    about: str = "",
) -> list[Path]:
    """Bring the bundle in `folder` up to date, and return the paths of its files.

    `files` maps each model's name in the bundle to the file to copy. The README opens with `about`.
    Files that the user has put in the folder are left alone.
    """
    extras, names = extras or Extras(), dict.fromkeys([*ALL_FILES, *files])
    for name in names:
        _update_model(folder / name, files.get(name))
    sizes = {name: files[name].stat().st_size for name in names if name in files}
    texts = {f"{FIRMWARE_FOLDER}/{name}": text for name, text in extras.firmware.items()}
    texts["README.md"] = _readme(card, sizes, max_bytes, extras, about)
    texts[LABELS_FILE] = "".join(f"{' '.join(name.splitlines())}\n" for name in card.classes)
    for name in (PROBABILITIES_FILE, VELA_FILE):
        if name in extras.models:
            write_bytes(folder / name, extras.models[name])
        else:
            (folder / name).unlink(missing_ok=True)
    for name in firmware.FILES.difference(extras.firmware):
        (folder / FIRMWARE_FOLDER / name).unlink(missing_ok=True)
    with suppress(OSError):  # The folder stays if it has firmware, or files of the user's.
        (folder / FIRMWARE_FOLDER).rmdir()
    for name, text in texts.items():
        write_text(folder / name, text)
    write_json(folder / CARD_FILE, card.to_json())
    _write_program(folder / PROGRAM_FILE, extras.networks)
    return [folder / name for name in (*files, *extras.models, *texts, CARD_FILE, PROGRAM_FILE)]


def filled(template: str, card: ModelCard, **more: object) -> str:
    """Return one of this package's README templates, filled in with the model's details."""
    text = resources.files("exporters").joinpath(template).read_text("utf-8")
    return Template(text).substitute(card.image_size._asdict(), channels=card.channels, **more)


def about_litert(card: ModelCard) -> str:
    """Return the README's section on the LiteRT files, with the task's recipes if it has any."""
    if (
        not resources.files("exporters")
        .joinpath(name := f"readme/{card.task}-recipes.md")
        .is_file()
    ):
        return filled("readme/litert.md", card, recipes="")
    suits = (card.image_size, card.channels) == (FRIGATES_INPUT, 3)
    recipes = filled(
        name,
        card,
        unsure_below=f"{threshold_in_256ths(card):.3f}",
        about_cropping="They do not crop, so give them only the model's region.\n"
        * bool(card.crop),
        for_frigate=""
        if suits
        else "That is not this model's input, so for Frigate make one with `--image-size 224`.",
    )
    return filled("readme/litert.md", card, recipes=recipes)


def threshold_in_256ths(card: ModelCard) -> float:
    """Return a threshold just under the nearest one that a file of probabilities can reach."""
    return max(0, min(255, round(256 * (card.unsure_below or 0))) - 0.5) / 256


def _update_model(path: Path, source: Path | None) -> None:
    if source is not None and path.exists() and sha256(path) == sha256(source):
        return
    if path.suffix == ".onnx":
        # Delete the engine first, so that it never lies beside a model that it was not built from.
        engine_beside(path).unlink(missing_ok=True)
        record_beside(engine_beside(path)).unlink(missing_ok=True)
    if source is None:
        path.unlink(missing_ok=True)
    else:
        with replacing(path) as scratch:
            shutil.copyfile(source, scratch)


def _write_program(path: Path, networks: Mapping[str, Mapping[str, bytes]]) -> None:
    sources = {"__main__.py": _MAIN.encode(), "classifier.py": _CLASSIFIER.encode()}
    for module in (package := Path(profiling.__file__).parent).rglob("*.py"):
        sources[module.relative_to(package.parent).as_posix()] = module.read_bytes()
    for runtime, files in networks.items():
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        sources[f"profiling/{NETWORKS_FILE.format(runtime=runtime)}"] = packed.getvalue()

    with replacing(path) as scratch:
        scratch.write_bytes(b"#!/usr/bin/env python3\n")
        with zipfile.ZipFile(scratch, "a") as archive:
            for name in sorted(sources):
                # A bare ZipInfo has a fixed date, so the same sources give the same bytes.
                archive.writestr(zipfile.ZipInfo(name), sources[name], zipfile.ZIP_DEFLATED)
        scratch.chmod(0o755)


def _readme(
    card: ModelCard, sizes: Mapping[str, int], max_bytes: int | None, extras: Extras, about: str
) -> str:
    """Return the bundle's README. Its examples prefer the shipped file, then one in `max_bytes`."""
    over = [name for name in sizes if max_bytes and sizes[name] > max_bytes]
    onnx_files = sorted(
        (n for n in sizes if n.endswith(".onnx")), key=lambda n: (n != card.model, n in over)
    )
    values: dict[str, object] = dict(  # noqa: C408
        on_its_board=extras.on_its_board,
        more=extras.readme,
        about=about,
        runtime_package=extras.runtime_package,
        models=", ".join(
            f"`{name}` ({sizes[name]:,} bytes{', over the size budget' if name in over else ''})"
            for name in onnx_files
        ),
        model=onnx_files[0],
        unsure_below=f"{card.unsure_below or 0:.4f}",
        about_crop=_ABOUT_CROP.format(card.crop) if card.crop else "",
        crop_in_cpp=_CROP_IN_CPP.format(*card.crop.edges) if card.crop else "",
        class_count=len(card.classes),
        colour="grey" if card.channels == 1 else "RGB",
        resize_rule=card.resize_rule,
    )
    # The task's template has named parts, each of which fills a gap in the shared one.
    _, *parts = re.split(r"<!-- (\w+) -->\n", filled(f"readme/{card.task}.md", card, **values))
    values |= {name: text.rstrip() for name, text in zip(parts[::2], parts[1::2], strict=True)}
    return filled("readme/bundle.md", card, **values)
