"""The command line of device.pyz. To add a command, write its function and list it in COMMANDS."""

import argparse
import io
import json
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from profiling.benchmark import measure
from profiling.calibration import BLOCKS_FILE, calibrate
from profiling.card import CARD_FILE, MODEL_FILES, read_card
from profiling.engines import build_engine, builder_problem, engine_beside
from profiling.errors import InputError, RunError
from profiling.files import write_json
from profiling.images import read_image
from profiling.runtimes import RUNTIMES, predict, runtime_problem

Command = Callable[[argparse.Namespace], int]
"""Returns the exit status. `arguments.folder` is the folder that holds device.pyz."""

_MODELS_HELP = "ONNX files, or folders to look for them in (default: those beside this program)"


def predict_command(parser: argparse.ArgumentParser) -> Command:
    """Classify image files."""
    parser.add_argument("images", metavar="IMAGE", type=Path, nargs="+")
    parser.add_argument("--json", action="store_true", help="print the answers as JSON")
    parser.add_argument(
        "--model", type=Path, help="default: the most precise one beside this program"
    )
    parser.add_argument("--runtime", choices=RUNTIMES, help="default: the first that works")
    return _predict


def _predict(arguments: argparse.Namespace) -> int:
    model = _find_models([arguments.model] if arguments.model else [], arguments.folder)[0]
    own_card = model.with_name(CARD_FILE)
    card = read_card(own_card if own_card.exists() else arguments.folder / CARD_FILE)
    runtime = _working_runtimes([arguments.runtime] if arguments.runtime else [], first_only=True)[
        0
    ]
    paths, pixels = [], []
    for path in arguments.images:
        try:
            pixels.append(read_image(path, card.image_size, card.channels))
            paths.append(path)
        except InputError as error:
            _say(str(error))

    answers = []
    for path, logits in zip(
        paths, predict(model, np.stack(pixels), runtime) if paths else [], strict=True
    ):
        if len(logits) != len(card.classes):
            raise InputError(
                f"{model} has {len(logits)} classes and {CARD_FILE} names {len(card.classes)}. "
                f"Put the model's own {CARD_FILE} beside it."
            )
        if not np.isfinite(logits).all():
            raise RunError(f"{model} overflows on {path}. Use the fp32 model.")
        probability = 1 / float(np.exp(logits - logits.max()).sum())
        answers.append(
            {"path": str(path), "class": card.classes[logits.argmax()], "probability": probability}
        )
    if arguments.json:
        print(json.dumps(answers, indent=1))
    else:
        for answer in answers:
            print("{path}\t{class}\t{probability:.3f}".format_map(answer))
    return 0 if len(paths) == len(arguments.images) else 2


def benchmark_command(parser: argparse.ArgumentParser) -> Command:
    """Measure latency, load time and peak memory, for `pipeline report --measurements`."""
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="*", help=_MODELS_HELP)
    _add_timing_options(parser)
    parser.add_argument(
        "--runtime", choices=RUNTIMES, action="append", help="default: all that work"
    )
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="for each model and runtime (default: 3)"
    )
    return _benchmark


def _benchmark(arguments: argparse.Namespace) -> int:
    models = _find_models(arguments.models, arguments.folder)
    check_out(arguments.out)
    runtimes = _working_runtimes(arguments.runtime or [])
    _say(
        f"Timing {len(models)} model(s) for {arguments.seconds:g} s each on {', '.join(runtimes)}."
    )
    measured = measure(
        models, runtimes, arguments.seconds, arguments.threads, arguments.target, memory=True
    )
    for row in measured["rows"]:
        memory = (
            f", peak {row['peak_memory_bytes'] / 1e6:.0f} MB" if row["peak_memory_bytes"] else ""
        )
        print(
            f"{row['file']} on {row['runtime']}: p50 {row['latency_p50_ms']:.3f} ms, "
            f"p99 {row['latency_p99_ms']:.3f} ms, load {row['load_ms']:.0f} ms{memory}"
        )
    for failure in measured["failures"]:
        _say("{file} failed on {runtime}: {reason}".format_map(failure))
    if not measured["rows"]:
        raise RunError(f"No model could be timed, so {arguments.out} was not written.")
    write_json(arguments.out, measured)
    _say(f"Wrote {arguments.out}. Give it to `pipeline report RUN --measurements FILE`.")
    return 1 if measured["failures"] else 0


def calibrate_command(parser: argparse.ArgumentParser) -> Command:
    """Time small blocks, for `pipeline run --max-latency TIME --target FILE`."""
    _add_timing_options(parser)
    return _calibrate


def _calibrate(arguments: argparse.Namespace) -> int:
    check_out(arguments.out)
    if arguments.threads < 1:
        raise InputError(f"The number of threads must be 1 or more, not {arguments.threads}.")
    packed = resources.files("profiling").joinpath(BLOCKS_FILE).read_bytes()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        blocks = {name: archive.read(name) for name in archive.namelist()}
    _say(f"Timing {len(blocks)} blocks. Keep the device idle for a minute or so.")
    write_json(arguments.out, calibrate(blocks, arguments.threads, arguments.target))
    _say(f"Wrote {arguments.out}. Give it to `pipeline run --max-latency TIME --target FILE`.")
    return 0


def _add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="FILE", type=Path, required=True, help="the JSON file to write"
    )
    parser.add_argument("--threads", type=int, default=1, help="CPU threads (default: 1)")
    parser.add_argument("--target", metavar="NAME", help="this device's name in the report")


def build_engine_command(parser: argparse.ArgumentParser) -> Command:
    """Build a TensorRT engine beside each model."""
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="*", help=_MODELS_HELP)
    return _build_engines


def _build_engines(arguments: argparse.Namespace) -> int:
    models = _find_models(arguments.models, arguments.folder)
    if problem := builder_problem():
        raise InputError(problem)
    status = 0
    for model in models:
        _say(f"Building {engine_beside(model)}. This can take minutes.")
        try:
            builder = build_engine(model, engine_beside(model))
        except RunError as error:
            _say(str(error))
            status = 1
        else:
            gpu = builder["gpu"] or "no GPU, so it has not been run"
            print(f"{engine_beside(model)}: {builder['library']} {builder['version']}, {gpu}")
    return status


COMMANDS = {
    "predict": predict_command,
    "benchmark": benchmark_command,
    "calibrate": calibrate_command,
    "build-engine": build_engine_command,
}


def check_out(path: Path) -> None:
    """Refuse a bad `--out` before minutes are spent on measuring."""
    if (
        path.is_dir()
        or path.suffix.lower() in (".onnx", ".engine", ".pyz")
        or path.name == CARD_FILE
    ):
        raise InputError(
            f"--out {path} names a folder or a part of a bundle. Name a file such as pi.json."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def _find_models(named: Sequence[Path], folder: Path) -> list[Path]:
    if not named:
        beside = [folder / name for name in MODEL_FILES.values() if (folder / name).is_file()]
        if not beside:
            raise InputError(
                f"There is no model in {folder}. Copy the whole bundle folder, or name one."
            )
        return beside
    models = []
    for path in named:
        # Hidden files include the `._model.onnx` that a Mac leaves on a memory stick.
        found = sorted(path.rglob("[!.]*.[oO][nN][nN][xX]")) if path.is_dir() else [path]
        if not found or not found[0].is_file():
            raise InputError(f"There is no ONNX file at {path}. Name an exported .onnx file.")
        models += found
    return list(dict.fromkeys(models))


def _working_runtimes(named: Sequence[str], first_only: bool = False) -> list[str]:
    """The named runtimes, which must all work; or, with none named, whichever do."""
    working, problems = [], []
    for name in named or RUNTIMES:
        if problem := runtime_problem(name):
            problems.append(f"{name} does not work here. {problem}")
        elif first_only:
            return [name]
        else:
            working.append(name)
    if not working or (named and problems):
        raise InputError("\n".join(problems))
    for problem in problems:
        _say(problem)
    return working


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def main(folder: Path, words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "device.pyz", description="Use and measure this bundle's models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, declare in COMMANDS.items():
        command = commands.add_parser(name, help=declare.__doc__, description=declare.__doc__)
        command.set_defaults(command=declare(command), folder=folder)
    arguments = parser.parse_args(words)
    try:
        status: int = arguments.command(arguments)
    except (InputError, RunError, OSError) as error:
        _say(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return status
