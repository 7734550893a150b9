"""The `pipeline` command. Heavy imports wait inside each command, so that help answers at once."""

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
    "--max-params": ("N", "Most trainable parameters: 2000000, 2.0M or 250k."),
    "--max-size": ("BYTES", "Largest file to ship: 500KB."),
    "--max-macs": ("N", "Most multiply-accumulates an image: 40M."),
    "--max-latency": ("TIME", "Longest median latency of the file to ship: 2ms."),
    "--max-ram": ("BYTES", "Most memory for activations, or the tensor arena: 256KiB."),
    "--runtime": ("NAME", "For the budgets: onnxruntime-cpu, tensorrt, litert or litert-micro."),
    "--board": ("NAME", "esp32, esp32-s3, esp32-p4, cortex-m4, cortex-m7 or cortex-m55."),
    "--target": ("FILE", "A device's calibration, for --max-latency. Default: this machine."),
    "--data": ("SOURCE", "A named set (demo, cifar10, ...), a folder, a table or an archive."),
    "--path-column": ("COLUMN", "The table's column of images: a heading, or a position from 1."),
    "--label-column": ("COLUMN", "Its column of labels; or `folder`, for the images' folders."),
    "--corrections": ("FILE", "An audit's review.csv, with its correction column filled in."),
    "--pretrained": ("[MODEL]", "Search within a timm model or folder. Alone: the default."),
    "--teacher": ("[MODEL]", "Learn from a frozen timm model or folder, or none. Alone: DINOv2-S."),
    "--unlabelled": ("SOURCE", "A folder or archive of photos with no labels. Implies --teacher."),
    "--unknown": ("SOURCE", "A folder or archive of photos of no class, to be unsure of."),
    "--sure-accuracy": ("SHARE", "How often an answer that is not unsure must be right: 95%."),
    "--from": ("RUN", "Go on from that run's network and weights, with more images or classes."),
    "--method": ("NAME", "mc-darts (default), mc-pc-darts, darts, pc-darts or random."),
    "--space": ("NAME", "darts (the paper's) or edge (the default of quick)."),
    "--preset": ("NAME", "smoke, quick (default on a CPU), standard (on a GPU) or paper."),
    "--genotype": ("FILE", "Skip the search: a genotype's file, or a published one's name."),
    "--cells": ("N", "Fix the depth."),
    "--channels": ("N", "Fix the width."),
    "--image-size": ("SIZE", "Fix the model's input, in pixels: 96, or 128x96."),
    "--precision": ("LIST", "Files to export. Default: fp32,fp16,int8,uint8."),
    "--baselines": ("LIST", "Models to compare with, or none. Default: by preset."),
    "--device": ("NAME", "auto (default), cpu or cuda[:N]."),
    "--seed": ("N", "Seed of the search and of training."),
}
_PATH = click.Path(path_type=Path)
_run_folder = click.argument("folder", metavar="RUN", type=_PATH)
_out = click.option("--out", type=_PATH, metavar="RUN", help="The run's folder. Default: in runs/.")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_corrections = click.option("--corrections", metavar="FILE", help=_SETTINGS["--corrections"][1])


def _settings(command: Command) -> Command:
    command = click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="SECTION.KEY=VALUE",
        help="Any other setting.",
    )(command)
    command = click.option("--config", type=_PATH, metavar="FILE", help="Settings in TOML.")(
        command
    )
    for flag, (metavar, text) in reversed(_SETTINGS.items()):
        alone: Any = {"is_flag": False, "flag_value": "true"} if metavar.startswith("[") else {}
        flags = (flag, "--unlabeled") if flag == "--unlabelled" else (flag,)
        command = click.option(*flags, metavar=metavar, help=text, **alone)(command)
    return command


def _columns(command: Command) -> Command:
    for flag in ("--label-column", "--path-column"):
        command = click.option(flag, metavar=_SETTINGS[flag][0], help=_SETTINGS[flag][1])(command)
    return command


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
    """Find, train, export and rank an image classifier that fits a budget.

    Try: pipeline run --data demo --max-params 100k
    """


@pipeline.command()
@_settings
@_out
def run(out: Path | None, **options: Any) -> None:
    """Run every stage in order, or resume RUN."""
    given = _given(**options)
    from pipeline.cli.output import show
    from pipeline.commands.run import run_all

    show(run_all(given, out)[1])


@pipeline.command()
@_settings
@_out
def search(out: Path | None, **options: Any) -> None:
    """Make RUN, and search for its network."""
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
_later_stage("export", "profile", "Write and score RUN's model files, and its bundle.")
_later_stage("profile", "report", "Time RUN's files on this machine, even if that was done before.")


@pipeline.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=_PATH)
@click.option("--out", type=_PATH, metavar="DIR", help="Where to write. Default: RUN/report.")
@click.option("--measurements", type=_PATH, multiple=True, metavar="FILE", help="From a device.")
def report(folders: tuple[Path, ...], out: Path | None, measurements: tuple[Path, ...]) -> None:
    """Rank one run or many, with results from devices."""
    from pipeline.cli.output import show
    from pipeline.stages.report import report_on

    show(report_on(folders, out, measurements))


@pipeline.command()
@_run_folder
@click.option("--data", "source", metavar="SOURCE", required=True, help="Labelled images.")
@click.option("--precision", metavar="NAME", help="Default: the file that the bundle uses.")
@click.option("--out", type=_PATH, metavar="DIR", help="Default: in RUN/evaluations/.")
@_columns
@_as_json
def evaluate(
    folder: Path,
    source: str,
    precision: str | None,
    out: Path | None,
    as_json: bool,
    **columns: str | None,
) -> None:
    """Score RUN's model on all of SOURCE, or on its test split if it names one."""
    from pipeline.cli.output import show_evaluation
    from pipeline.commands import evaluate as evaluating
    from pipeline.config.schema import DataSource
    from pipeline.console import info
    from pipeline.store.folder import Run

    if out and out.is_file():
        raise InputError(f"--out {out} is a file. Name a folder, for the sheet and the page.")
    source = _given(None, (), data=source)["data"]
    evaluation = evaluating.evaluate(
        Run.open(folder),
        DataSource(source, columns["path_column"], columns["label_column"]),
        precision,
    )
    evaluation.write(out := out or evaluating.default_folder(folder, source))
    if as_json:
        click.echo(json.dumps(evaluation.to_json(), indent=1))
    else:
        show_evaluation(evaluation)
    info(f"Evaluation: {out / 'evaluation.html'}")


@pipeline.command()
@_settings
@click.option("--out", type=_PATH, metavar="DIR", required=True, help="The sweep's folder.")
@click.option("--ray", metavar="ADDRESS", help="Run on Ray: local, or a cluster's address.")
def sweep(out: Path, ray: str | None, **options: Any) -> None:
    """Run many budgets, methods and seeds into one report.

    Each --max-* option, --method and --seed take a list: --max-params 1.5M,2M,2.9M.
    """
    from pipeline.cli.output import show
    from pipeline.commands.sweep import AXES, run_sweep

    lists = {key: text for key in AXES if (text := options.pop(key)) is not None}
    run_sweep(_given(**options), lists, out, ray, show)


@pipeline.command()
@_settings
@click.option("--out", type=_PATH, hidden=True, expose_value=False)
@click.option(
    "--estimate", is_flag=True, help="Time a few steps, for each stage's time and memory."
)
@_as_json
def plan(estimate: bool, as_json: bool, **options: Any) -> None:
    """Show what a run would build. Only --estimate trains or downloads anything."""
    from pipeline.cli.output import plan_as_text
    from pipeline.commands.plan import preview
    from pipeline.runs.resolving import first_facts
    from pipeline.runs.survey import Survey

    survey = Survey(given := _given(**options), first_facts(given, given))
    if survey.spec.max_latency:
        survey.setup.target.require_to_work()
    survey.find_image_size(is_timed=False)
    described, network = preview(survey.spec, survey.setup)
    if estimate:
        from pipeline.commands.estimate import estimate_stages

        described["estimate"] = estimate_stages(survey)
    _print(described, plan_as_text(described, network), as_json)


@pipeline.command()
@click.argument("source")
@click.option("--image-size", metavar="SIZE", help=_SETTINGS["--image-size"][1])
@click.option("--unlabelled", "--unlabeled", metavar="SOURCE", help="Show which of these are used.")
@_columns
@_corrections
@_as_json
def data(source: str, as_json: bool, **options: str | None) -> None:
    """Show what is read from SOURCE."""
    from pipeline.cli.output import data_as_text
    from pipeline.config.schema import DataSource, DataSpec
    from pipeline.console import warn
    from pipeline.data.load import load_dataset
    from pipeline.data.photos import read_photos
    from pipeline.data.summary import summarise

    spec = DataSpec(**_given(None, (), data=source, **options))
    dataset, dump = load_dataset(spec.source, spec.image_size), None
    if spec.unlabelled is not None:
        own = DataSource(spec.unlabelled, corrections=spec.corrections)
        dump = read_photos("--unlabelled", own, dataset)
    summary = summarise(dataset.manifest, dump)
    for warning in (
        *map("Skipped {path}: {reason}".format_map, summary["skipped"]),
        *summary["warnings"],
    ):
        warn(warning)
    _print(summary, data_as_text(summary), as_json)


@pipeline.command()
@click.argument("source")
@click.option("--unlabelled", "--unlabeled", metavar="SOURCE", help="Photos to pick some from.")
@click.option("--teacher", metavar="MODEL", help="A timm model or folder. Default: DINOv2-S.")
@click.option("--out", type=_PATH, metavar="DIR", help="Default: in audits/.")
@_columns
@_corrections
@_as_json
def audit(source: str, out: Path | None, as_json: bool, **options: str | None) -> None:
    """Find SOURCE's wrong labels and copies, and the photos most worth labelling."""
    from pipeline.config.kinds import DEFAULT_TEACHER

    given = _given(None, (), data=source, **options)
    if not (teacher := given.pop("teacher", DEFAULT_TEACHER)):
        raise InputError("An audit needs a teacher. Leave out --teacher for the usual one.")
    from pipeline.commands import audit as auditing
    from pipeline.config.schema import DataSpec
    from pipeline.console import info, warn
    from pipeline.report.audit import PAGE_FILE

    spec = DataSpec(**given)
    found, sheet, next_step = auditing.audit(spec.source, spec.unlabelled, teacher, out)
    for warning in found.warnings:
        warn(warning)
    _print(found.to_json(), "\n".join(found.lines()), as_json)
    info(f"Audit: {sheet.with_name(PAGE_FILE)}\n{next_step}")


@pipeline.command()
@_as_json
def doctor(as_json: bool) -> None:
    """Show which devices and runtimes really work here."""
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
        message, status = "Stopped. Progress is saved: run the same command to go on.", 1
    except (InputError, RunError) as error:
        message, status = f"Error: {error}", 2 if isinstance(error, InputError) else 1
    from pipeline.console import info

    info(message)
    sys.exit(status)
