"""This is the command line of device.pyz.

To add a command, write a function and add it to COMMANDS.
"""

import argparse
import codecs
import io
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Collection, Sequence
from importlib import resources
from pathlib import Path

from PIL import Image

from profiling.card import ALL_FILES, CARD_FILE, default_model, read_card
from profiling.classifier import readable
from profiling.decoding import answers
from profiling.errors import InputError, RunError
from profiling.files import write_json
from profiling.runtimes.cuda_driver import gpu_problem
from profiling.runtimes.engines import build_engine, builder_problem, engine_beside
from profiling.runtimes.registry import (
    RUNTIMES,
    TIMED,
    predict,
    runtime_problem,
    runtimes_for,
    usual_runtime,
)
from profiling.timing.benchmark import measure
from profiling.timing.calibration import NETWORKS_FILE, calibrate

Command = Callable[[argparse.Namespace], int]
"""A command returns the exit status. `arguments.folder` is the folder that holds device.pyz."""

_PIXELS_AT_ONCE = 1024 * 128 * 128
_MODELS_HELP = "model files, or folders to look for them in (default: those beside this program)"


def predict_command(parser: argparse.ArgumentParser) -> Command:
    """Run the model on image files, or on all those in folders."""
    parser.add_argument("images", metavar="IMAGE", type=Path, nargs="+")
    parser.add_argument("--json", action="store_true", help="print the answers as JSON")
    parser.add_argument("--model", type=Path, help="default: the file that fits the budget")
    parser.add_argument("--runtime", choices=RUNTIMES, help="default: the first that works")
    return _predict


def _predict(arguments: argparse.Namespace) -> int:
    named = _find_models([arguments.model], arguments.folder)[0] if arguments.model else None
    own_card = (named.parent if named else arguments.folder) / CARD_FILE
    card = read_card(own_card if own_card.exists() else arguments.folder / CARD_FILE)
    model = named or default_model(arguments.folder, card)
    named_runtimes = [arguments.runtime] if arguments.runtime else []
    usual = [usual_runtime(model, card.runtime), *TIMED]
    runtime, *_ = _working_runtimes([model], named_runtimes, usual, first_only=True)
    wanted, rows, answered = _find_images(arguments.images), [], 0
    at_once = max(1, min(1024, _PIXELS_AT_ONCE // card.image_size.pixels))
    for start in range(0, len(wanted), at_once):
        paths, pixels, frames = readable(card, wanted[start : start + at_once], _log)
        found = answers(card, model, predict(model, pixels, runtime), frames) if paths else []
        answered += len(paths)
        for warning in dict.fromkeys(filter(None, map(card.warning_about, frames))):
            _log(f"Warning: {warning}")
        for path, answer in zip(paths, found, strict=True):
            if arguments.json:
                rows.append({"path": str(path), **answer.to_json()})
                continue
            for line in answer.lines():
                print(f"{path}\t{line}")
            if answer.unsure:
                _log(f"Unsure of {path}.")
    if arguments.json:
        print(json.dumps(rows, indent=1))
    return 0 if answered == len(wanted) else 2


def _find_images(named: Sequence[Path]) -> list[Path]:
    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    } | {".heic", ".heif"}  # Without pillow-heif, each of these gets a message that asks for it.
    images = []
    for path in named:
        found = _files_in(path, suffixes) if path.is_dir() else [path]
        if not found:
            raise InputError(f"There are no images in {path}.")
        images += found
    return images


def _files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files with these suffixes, except hidden ones such as a Mac's `._model.onnx`."""
    found = []
    for file in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if is_hidden or file.suffix.lower() not in suffixes:
            continue
        if file.is_file():
            found.append(file)
        elif file.is_symlink():
            _log(f"Skipped {file}: it is a broken link. Copy the run with `cp -rL`.")
    return found


def benchmark_command(parser: argparse.ArgumentParser) -> Command:
    """Measure latency, load time and peak memory, for `pipeline report --measurements`."""
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="*", help=_MODELS_HELP)
    _add_timing_options(parser)
    parser.add_argument("--runtime", choices=TIMED, action="append", help="default: all that work")
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="for each model and runtime (default: 3)"
    )
    return _benchmark


def _benchmark(arguments: argparse.Namespace) -> int:
    models = _find_models(arguments.models, arguments.folder)
    check_out(arguments.out)
    runtimes = _working_runtimes(models, arguments.runtime or [], TIMED)
    models = [model for model in models if runtimes_for([model], runtimes)]
    _log(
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
        _log("{file} failed on {runtime}: {reason}".format_map(failure))
    if not measured["rows"]:
        raise RunError(f"No model could be timed, so {arguments.out} was not written.")
    write_json(arguments.out, measured)
    _log(f"Wrote {arguments.out}. Give it to `pipeline report RUN --measurements FILE`.")
    return 1 if measured["failures"] else 0


def calibrate_command(parser: argparse.ArgumentParser) -> Command:
    """Time a few dozen networks, for `pipeline run --max-latency TIME --target FILE`."""
    _add_timing_options(parser)
    parser.add_argument("--runtime", choices=TIMED, help="default: this bundle's own runtime")
    return _calibrate


def _calibrate(arguments: argparse.Namespace) -> int:
    check_out(arguments.out)
    if arguments.threads < 1:
        raise InputError(f"The number of threads must be 1 or more, not {arguments.threads}.")
    files = {
        name: resources.files("profiling").joinpath(NETWORKS_FILE.format(runtime=name))
        for name in TIMED
    }
    packed = {name: file for name, file in files.items() if file.is_file()}
    runtime = arguments.runtime or list(packed)[-1]
    if runtime not in packed:
        raise InputError(
            f"To calibrate {runtime}, use the bundle of a run with --runtime {runtime}."
        )
    if problem := runtime_problem(runtime):
        raise InputError(f"{runtime} does not work here. {problem}")
    with zipfile.ZipFile(io.BytesIO(packed[runtime].read_bytes())) as archive:
        networks = {name: archive.read(name) for name in archive.namelist()}
    wait = "until an engine is built for each" if RUNTIMES[runtime].on_gpu else "for a minute"
    _log(f"Timing {len(networks) - 1} networks on {runtime}. Keep the device idle {wait}.")
    calibration = calibrate(networks, runtime, arguments.threads, arguments.target)
    write_json(arguments.out, calibration)
    _log(f"Wrote {arguments.out}. Give it to `pipeline run --max-latency TIME --target FILE`.")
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
    models = list(
        filter(RUNTIMES["tensorrt"].takes, _find_models(arguments.models, arguments.folder))
    )
    if not models:
        raise InputError("TensorRT takes the fp32, fp16 and int8 ONNX files. Name one of those.")
    if problem := builder_problem():
        raise InputError(problem)
    status = 0
    for model in models:
        _log(f"Building {engine_beside(model)}. This can take minutes.")
        try:
            builder = build_engine(model, engine_beside(model))
        except RunError as error:
            _log(str(error))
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
        or path.suffix.lower() in (".onnx", ".tflite", ".engine", ".pyz")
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
        beside = [folder / name for name in ALL_FILES if (folder / name).is_file()]
        if not beside:
            raise InputError(
                f"There is no model in {folder}. Copy the whole bundle folder, or name one."
            )
        return beside
    models = []
    for given in named:
        path = folder / given if not given.exists() and (folder / given).is_file() else given
        found = _files_in(path, (".onnx", ".tflite")) if path.is_dir() else [path]
        if not found or not found[0].is_file():
            raise InputError(
                f"There is no ONNX file or LiteRT file at {path}. Name an exported model."
            )
        models += found
    return list(dict.fromkeys(models))


def _working_runtimes(
    models: Sequence[Path], named: Sequence[str], usual: Sequence[str], first_only: bool = False
) -> list[str]:
    """Return the `named` runtimes, which must all work, or else those of `usual` that work."""
    if idle := set(named).difference(runtimes_for(models, named)):
        raise InputError(f"{min(idle)} cannot run {models[0].name}. Leave out --runtime.")
    working, problems = [], []
    for name in named or runtimes_for(models, dict.fromkeys(usual)):
        if problem := runtime_problem(name):
            if named or not (RUNTIMES[name].on_gpu and gpu_problem()):
                problems.append(f"{name} does not work here. {problem}")
        elif first_only:
            return [name]
        else:
            working.append(name)
    if not working or (named and problems):
        raise InputError("\n".join(problems))
    for problem in problems:
        _log(problem)
    return working


def _log(message: str) -> None:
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name may not be encodable in the output's encoding, or valid in any encoding.
        is_utf8 = codecs.lookup(sys.stdout.encoding).name == "utf-8"
        sys.stdout.reconfigure(errors="surrogateescape" if is_utf8 else "backslashreplace")
    try:
        status: int = arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has closed the pipe. Redirect stdout, or Python's last flush would print an
        # error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, RunError, OSError) as error:
        _log(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return status
