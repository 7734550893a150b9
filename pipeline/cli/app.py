"""The `pipeline` command. Each command imports what it needs, so that --help answers at once."""

import io
import json
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline.commands.failures import explained
from profiling.errors import InputError, RunError

Command = Callable[..., None]

_SETTINGS = {
    "--max-params": ("N", "Limit the trainable parameters, such as 2000000, 2.0M or 250k."),
    "--max-size": ("BYTES", "Limit the size of the file to ship, or its flash, such as 500KB."),
    "--max-macs": ("N", "Limit the multiply-accumulates for one image, such as 40M."),
    "--max-latency": ("TIME", "Limit the median latency of the file to ship, such as 2ms."),
    "--max-ram": ("BYTES", "Limit the memory that running the model takes, such as 256KiB."),
    "--runtime": (
        "NAME",
        "What runs the model: onnxruntime-cpu, tensorrt, litert, litert-micro or c.",
    ),
    "--board": (
        "NAME",
        "The chip: esp32, esp32-s3, esp32-p4, cortex-m4, cortex-m7, cortex-m55, ethos-u55-64, "
        "ethos-u55-128, ethos-u55-256 or grove-vision-ai-v2.",
    ),
    "--target": ("FILE", "Apply --max-latency to the device that wrote this calibration file."),
    "--data": ("SOURCE", "Read a folder, a table, an archive, or a named set such as demo."),
    "--task": (
        "NAME",
        "classify or locate. The default is locate if the labels are boxes or points.",
    ),
    "--path-column": ("COLUMN", "The table's column of images, by heading or by position from 1."),
    "--label-column": ("COLUMN", "The table's column of labels, or `folder` to use folder names."),
    "--label-pattern": ("REGEX", "Take each label from this pattern's first group in the path."),
    "--keep-label": (
        "TEXT",
        "Read this label, such as NaN, as a class and not as a missing value.",
    ),
    "--group-column": ("COLUMN", "Keep the images that share a value in this column in one split."),
    "--group-pattern": ("REGEX", "Keep the images whose paths share this match in one split."),
    "--crop": ("X,Y,WIDTH,HEIGHT", "Look only at this region, in pixels or in percentages."),
    "--corrections": ("FILE", "Apply the corrections in an audit's sheet. You can give several."),
    "--pretrained": ("[MODEL]", "The backbone: a timm name or a folder. none trains from scratch."),
    "--teacher": ("[MODEL]", "Learn from a timm name or folder (DINOv2-S if omitted), or none."),
    "--unlabelled": ("SOURCE", "Also learn from these photos, which a teacher will label."),
    "--unknown": ("SOURCE", "Learn to be unsure of these photos, which show none of the classes."),
    "--sure-accuracy": ("SHARE", "How often the model must be right when it is sure, such as 95%."),
    "--from": ("RUN", "Continue from that run's network and weights, with more images or classes."),
    "--method": ("NAME", "Search by mc-darts (default), mc-pc-darts, darts, pc-darts or random."),
    "--space": ("NAME", "Search the cells of darts (the paper's) or edge (the default in quick)."),
    "--preset": ("NAME", "Use smoke, quick (default on a CPU), standard (on a GPU) or paper."),
    "--genotype": ("FILE", "Skip the search, and use this genotype file or published genotype."),
    "--cells": ("N", "Use exactly this many cells."),
    "--channels": ("N", "Start the network with exactly this many channels."),
    "--image-size": ("SIZE", "Use this input size in pixels, such as 96 or 128x96."),
    "--precision": ("LIST", "Export these precisions. The default is fp32,fp16,int8,uint8."),
    "--baselines": ("LIST", "Compare with these models, or none. The preset has a default list."),
    "--device": ("NAME", "Compute on auto (default), cpu, cuda or cuda:N."),
    "--seed": ("N", "Seed the search and the training with this number."),
}
_READING = (
    *("--path-column", "--label-column", "--label-pattern", "--keep-label"),
    *("--group-column", "--group-pattern", "--crop"),
)
_PLACES = "--data", "--unlabelled", "--unknown", "--corrections"
_PATH = click.Path(path_type=Path)
_run_folder = click.argument("folder", metavar="RUN", type=_PATH)
_as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _out(text: str, metavar: str = "DIR", required: bool = False) -> Callable[[Command], Command]:
    return click.option("--out", type=_PATH, metavar=metavar, required=required, help=text)


def _all_or_one(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    """Click keeps only the last of a repeated option, which would drop photos or labels."""
    if len(set(values)) > 1 and option.name != "corrections":
        raise InputError(f"{option.opts[0]} can be given only once. Put the photos in one folder.")
    return values if len(set(values)) > 1 else next(iter(values), None)


def _flags(*names: str) -> Callable[[Command], Command]:
    """Give a command these options from `_SETTINGS`."""

    def add(command: Command) -> Command:
        for flag in reversed(names):
            metavar, text = _SETTINGS[flag]
            alone: Any = {"is_flag": False, "flag_value": "true"} if metavar[0] == "[" else {}
            flags = (flag, "--unlabeled") if flag == "--unlabelled" else (flag,)
            many: Any = {"multiple": True, "callback": _all_or_one} if flag in _PLACES else {}
            command = click.option(*flags, metavar=metavar, help=text, **alone, **many)(command)
        return command

    return add


def _unlabelled(text: str) -> Callable[[Command], Command]:
    flags = "--unlabelled", "--unlabeled"
    return click.option(*flags, metavar="SOURCE", help=text, multiple=True, callback=_all_or_one)


def _settings(command: Command) -> Command:
    form, text = "SECTION.KEY=VALUE", "Change any other setting. You can give this many times."
    others = click.option("--set", "assignments", multiple=True, metavar=form, help=text)
    config = click.option("--config", type=_PATH, metavar="FILE", help="Read settings from TOML.")
    return _flags(*_SETTINGS)(config(others(command)))


_run_out = _out("Keep the run in this folder. The default is a new folder in runs/.", "RUN")


def _given(
    config: Path | None, assignments: tuple[str, ...], **flags: str | None
) -> dict[str, Any]:
    """The options of a command. A flag wins over --set, and both win over the config file."""
    from pipeline.config.options import checked, override, read_config
    from pipeline.runs.resolving import located

    typed = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes section.key=value, not {assignment!r}.")
        typed[key] = value
    typed |= {key: value for key, value in flags.items() if value is not None}
    from_file = located(read_config(config), config.parent) if config else {}
    return override(from_file, located(checked(typed), Path()))


def _print(value: object, text: str, as_json: bool) -> None:
    from pipeline.console import printable

    click.echo(json.dumps(value, indent=1) if as_json else printable(text))


def _suggest(stage: str, folder: Path) -> None:
    from pipeline.console import info

    info(f"Done. Next: {shlex.join(['pipeline', stage, str(folder)])}")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mc-darts-pipeline")
def pipeline() -> None:
    """Find, train, export and rank a small network that classifies images or locates objects.

    Try: pipeline run --data demo --max-params 100k
    """


@pipeline.command()
@_settings
@_run_out
def run(out: Path | None, **options: Any) -> None:
    """Run every stage in order. If RUN exists, continue from where it stopped."""
    given = _given(**options)
    from pipeline.cli.output import show
    from pipeline.commands.run import run_all

    show(run_all(given, out)[1])


@pipeline.command()
@_settings
@_run_out
def search(out: Path | None, **options: Any) -> None:
    """Start a run, and do only its search for a network."""
    given = _given(**options)
    from pipeline.commands.run import run_stages
    from pipeline.runs.opening import folder_for

    run_stages(given, folder := out or folder_for(given), "search")
    _suggest("retrain", folder)


def _later_stage(stage: str, next_stage: str, text: str) -> None:
    @pipeline.command(stage, help=text)
    @_run_folder
    def command(folder: Path) -> None:
        from pipeline.commands.run import run_one_stage

        run_one_stage(folder, stage)
        _suggest(next_stage, folder)


_later_stage("retrain", "export", "Train RUN's network and its baselines.")
_later_stage("export", "profile", "Write and score RUN's model files, and make its bundle.")
_later_stage("profile", "report", "Time RUN's files on this machine, even if that was done before.")


@pipeline.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=_PATH)
@_out("Write the report here. The default is RUN/report.")
@click.option(
    "--measurements", type=_PATH, multiple=True, metavar="FILE", help="Add a device's timings."
)
def report(folders: tuple[Path, ...], out: Path | None, measurements: tuple[Path, ...]) -> None:
    """Write a report that ranks the models of one run or many."""
    from pipeline.cli.output import show
    from pipeline.stages.report import report_on

    show(report_on(folders, out, measurements))


@pipeline.command()
@_run_folder
@click.option("--data", "source", metavar="SOURCE", required=True, help="The labelled images.")
@click.option("--precision", metavar="NAME", help="Score this file, in place of the one to ship.")
@_out("Write the results here. The default is in RUN/evaluations/.")
@_flags(*_READING)
@_as_json
def evaluate(
    folder: Path, source: str, precision: str | None, out: Path | None, as_json: bool, **table: Any
) -> None:
    """Score RUN's model on SOURCE. If SOURCE has a test split, only that is scored."""
    from pipeline.cli.output import show_evaluation
    from pipeline.commands import evaluate as evaluating
    from pipeline.config.schema import DataSpec
    from pipeline.console import info
    from pipeline.store.folder import Run

    if out and out.is_file():
        raise InputError(f"--out {out} is a file. Name a folder, for the sheet and the page.")
    reading = DataSpec(**(given := _given(None, (), data=source, **table))).source
    evaluation = evaluating.evaluate(Run.open(folder), reading, precision, "crop" in given)
    evaluating.write(evaluation, out := out or evaluating.default_folder(folder, reading.place))
    if as_json:
        click.echo(json.dumps(evaluation.to_json(), indent=1))
    else:
        show_evaluation(evaluation)
    info(f"Evaluation: {out / 'evaluation.html'}")


@pipeline.command()
@_settings
@_out("Keep the sweep's runs and its report in this folder.", required=True)
@click.option("--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, or local.")
def sweep(out: Path, ray: str | None, **options: Any) -> None:
    """Compare many budgets, methods and seeds in one report.

    Every --max-* option, --method and --seed can take a list, such as --max-params 1.5M,2M,2.9M.
    """
    from pipeline.cli.output import show
    from pipeline.commands.sweep import AXES, run_sweep

    lists = {key: text for key in AXES if (text := options.pop(key)) is not None}
    run_sweep(_given(**options), lists, out, ray, show)


@pipeline.command()
@_settings
@click.option("--out", type=_PATH, hidden=True, expose_value=False)
@click.option("--estimate", is_flag=True, help="Run a few steps, to estimate time and memory.")
@_as_json
def plan(estimate: bool, as_json: bool, **options: Any) -> None:
    """Show what a run would build. Without --estimate, nothing is trained or downloaded."""
    from pipeline.cli.output import plan_as_text
    from pipeline.commands.plan import planned_facts, preview

    facts = planned_facts(given := _given(**options))
    described, network = preview(given, facts)
    if estimate:
        from pipeline.commands.estimate import estimate_stages

        described["estimate"] = estimate_stages(given, facts)
    _print(described, plan_as_text(described, network), as_json)


@pipeline.command()
@click.argument("source")
@_unlabelled("Show which of these photos are used.")
@_flags("--task", "--image-size", *_READING, "--corrections")
@_as_json
def data(source: str, as_json: bool, **options: str | None) -> None:
    """Show the classes, splits and images that a run would read from SOURCE."""
    from pipeline.cli.output import data_as_text
    from pipeline.config.schema import DataSpec
    from pipeline.config.source import DataSource
    from pipeline.console import warn
    from pipeline.data.load import load_dataset, with_crop_in_fractions
    from pipeline.data.photos import read_photos
    from pipeline.data.summary import summarise

    spec = DataSpec(**_given(None, (), data=source, **options))
    dataset, dump = load_dataset(with_crop_in_fractions(spec.source), spec.image_size), None
    if spec.unlabelled is not None:
        own = DataSource(spec.unlabelled, corrections=spec.corrections)
        dump = read_photos("--unlabelled", own, dataset)
    summary = summarise(dataset.manifest, dump)
    skipped = map("Skipped {path}: {reason}".format_map, summary["skipped"])
    for warning in (*skipped, *summary["warnings"]):
        warn(warning)
    _print(summary, data_as_text(summary), as_json)


@pipeline.command()
@click.argument("source")
@_unlabelled("Pick photos here to label.")
@click.option("--teacher", metavar="MODEL", help="Judge by this timm name or folder, not DINOv2-S.")
@_out("Write the page and the sheet here. The default is in audits/.")
@_flags("--task", *_READING, "--corrections", "--device")
@_as_json
def audit(source: str, out: Path | None, as_json: bool, **options: str | None) -> None:
    """Find SOURCE's wrong labels and copies, and the photos most worth labelling."""
    from pipeline.config.kinds import DEFAULT_TEACHER

    given = _given(None, (), data=source, **options)
    if not (teacher := given.pop("teacher", DEFAULT_TEACHER)):
        raise InputError("An audit needs a teacher. Leave out --teacher to use the default one.")
    from pipeline.commands import audit as auditing
    from pipeline.config.schema import DataSpec
    from pipeline.console import info, warn
    from pipeline.data.load import with_crop_in_fractions
    from pipeline.report.audit import PAGE_FILE

    device, spec = given.pop("device", "auto"), DataSpec(**given)
    reading = with_crop_in_fractions(spec.source)
    found, sheet, next_step = auditing.audit(reading, spec.unlabelled, teacher, out, device)
    for warning in found.warnings:
        warn(warning)
    _print(found.to_json(), "\n".join(found.lines()), as_json)
    info(f"Audit: {sheet.with_name(PAGE_FILE)}\n{next_step}")


@pipeline.command()
@click.argument("source")
@click.option("--classes", metavar="A,B", help="Start with these classes. The page can add more.")
@_unlabelled("Label these photos too.")
@click.option("--teacher", metavar="MODEL", help="Suggest by this timm name or folder, or none.")
@_out("Keep the labels in this CSV file. The default is labels.csv.", "FILE")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Listen on this port."
)
@click.option("--no-browser", is_flag=True, help="Print the page's address, and do not open it.")
@_flags("--task", *_READING, "--corrections", "--device")
def label(
    source: str, classes: str | None, out: Path | None, port: int, no_browser: bool, **options: Any
) -> None:
    """Label SOURCE's photos or video in a page, or review the labels that it has."""
    from pipeline.commands.label import label_in_a_page

    given = _given(None, (), data=source, **options)
    names = (classes or "").split(",")
    label_in_a_page(given, names, out or Path("labels.csv"), port, not no_browser)


@pipeline.command()
@_as_json
def doctor(as_json: bool) -> None:
    """Show which devices and runtimes work on this machine."""
    from pipeline.cli.output import doctor_as_text
    from pipeline.commands.doctor import examine

    found = examine()
    _print(found, doctor_as_text(found), as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with explained():
            sys.exit(pipeline(prog_name="pipeline", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        message, status = "Stopped. Progress is saved, so run the same command to continue.", 1
    except (InputError, RunError) as error:
        message, status = f"Error: {error}", 2 if isinstance(error, InputError) else 1
    from pipeline.console import info

    info(message)
    sys.exit(status)
