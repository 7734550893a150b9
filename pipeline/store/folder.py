"""A run's folder, and run.json: its settings, and which work is done and from what inputs."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.config.given import checked, settings_from
from pipeline.config.schema import SEARCHED
from pipeline.console import warn
from pipeline.data.dataset import Shape
from pipeline.data.identity import Seen, read_seen
from pipeline.networks.candidate import Candidate, Stored
from pipeline.runs.catalogue import BASELINES, SPACE_BASELINES, check_names
from pipeline.runs.setup import Setup
from pipeline.search.macro import MacroArchitecture
from pipeline.store.format1 import FORMAT, migrated
from profiling.errors import InputError, RunError, damaged
from profiling.files import sha256, write_json

RUN_FILE = "run.json"
LOCK_FILE = ".lock"
HOST_FILE = Path("profile", "measurements.json")
DEVICES_FOLDER = Path("profile", "devices")
SOURCE_FOLDER = "source"
EARLIER_FOLDER = "earlier"
IMAGES_FILE = "images.safetensors"
CHECKS_FILE = "checks.json"
TEACHER_FOLDER = "teacher"
FINALISTS_FOLDER = Path("search", "finals")
MACRO_TRIALS_FOLDER = Path("outlines")
MACRO_FILE = "outline.json"
NETWORK_FILE = "network.json"
METRICS_FILE = "metrics.json"
WEIGHTS_FILE = "weights.safetensors"
_START_AFRESH = "Put back a copy, or start afresh with another --out. Its bundle still works."
FROM_AGAIN = "Put back a copy, or go on --from the earlier run again, with another --out."
STAGES = "search", "retrain", "export", "profile", "report"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Put back a copy, or run the run's command "
            "again to make what is missing."
        ) from error
    except ValueError as error:
        raise damaged(path, error) from error


def spare_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.spare")


def is_run(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file() or spare_of(folder / RUN_FILE).is_file()


def _read_record(folder: Path) -> Any:
    path = folder / RUN_FILE
    for copy in (path, spare_of(path)):
        with suppress(FileNotFoundError, ValueError, TypeError):
            if "format" not in (record := json.loads(copy.read_bytes())):
                continue
            if copy != path:
                _warn_once(f"{path} is missing or damaged. Its spare copy is used.")
            return record
    raise InputError(f"{path} is damaged. {_START_AFRESH}")


_warn_once = cache(warn)


class Run:
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.settings = settings_from(checked(record["settings"]))
        self.given = checked(record["given"])
        check_names(self.settings)
        self.setup = Setup(self.settings, record["genotype"], folder / SOURCE_FOLDER)
        earlier = record.get("earlier") or {}
        if all(getattr(self.settings, k) == v for k, v in earlier.get("shaping", {}).items()):
            self.setup = replace(self.setup, carried=earlier.get("network"))
        self._clock: tuple[dict[str, Any], float] | None = None

    @staticmethod
    def open(folder: Path) -> "Run":
        path = folder / RUN_FILE
        if not is_run(folder):
            raise InputError(f"{folder} is not a run: it has no {RUN_FILE}.")
        record = _read_record(folder)
        try:
            if record["format"] > FORMAT:
                raise InputError(
                    f"{folder} has format {record['format']}, which is newer than this version "
                    f"reads ({FORMAT}). Upgrade mc-darts-pipeline. The run was left as it is."
                )
            # These names become paths, so a stranger's run.json must not choose them.
            if strange := set(record["models"]) - {SEARCHED, *SPACE_BASELINES, *BASELINES}:
                raise KeyError(strange)
            return Run(folder, migrated(record, folder))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). {_START_AFRESH}") from error

    def save(self) -> None:
        if self._clock:
            entry, began = self._clock
            entry["seconds"] = round(time.monotonic() - began, 2)
        for name, stage in self.record["stages"].items():
            stage["seconds"] = self.seconds(name)
        for path in (self.folder / RUN_FILE, spare_of(self.folder / RUN_FILE)):
            write_json(path, self.record)

    def key_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def is_intact(self, path: Path, known: str | None = None) -> bool:
        """By the hash that is `known`, or else that its task recorded, if there is one."""
        tasks = self.record["tasks"].values()
        recorded = {known or task.get("outputs", {}).get(self.key_of(path)) for task in tasks}
        return path.is_file() and (recorded <= {None} or sha256(path) in recorded)

    def intact(self, path: Path, known: str | None = None) -> Path:
        """For a command that reads a file, and does not run the task that would mend it."""
        if not self.is_intact(path, known):
            raise InputError(
                f"{path} is missing, or has changed since it was written. "
                f"`pipeline run --out {self.folder}` makes it again."
            )
        return path

    def files(self, name: str) -> dict[str, dict[str, Any]]:
        """What was measured on each of a model's files, by the target's keys."""
        metrics = read_json(self.intact(self.model_folder(name) / METRICS_FILE))
        files: dict[str, dict[str, Any]] = metrics["files"]
        return files

    def model_file(self, name: str, key: str) -> Path:
        path = self.model_folder(name) / self.setup.target.files[key].name
        return self.intact(path, self.files(name)[key]["sha256"])

    @property
    def models(self) -> list[str]:
        """The searched model and the baselines that were built, in order."""
        return list(self.record["models"])

    def model_folder(self, name: str) -> Path:
        return self.folder / "models" / name

    @property
    def shape(self) -> Shape:
        data = self.record["data"]
        return Shape(
            len(data["classes"]), data["image_height"], data["image_width"], data["channels"]
        )

    def network(self, name: str) -> Candidate:
        network: Candidate = (BASELINES.get(name) or self.setup).read(self.stored_network(name))
        return network

    def stored_network(self, name: str) -> Stored:
        stored: Stored = read_json(self.intact(self.model_folder(name) / NETWORK_FILE))
        return stored

    def macro(self, name: str) -> MacroArchitecture | None:
        return MacroArchitecture.of(self.stored_network(name))

    def shape_of(self, name: str) -> Shape:
        """The data's, at the size of that model's input."""
        return self.shape.at(macro.size) if (macro := self.macro(name)) else self.shape

    def shipped(self) -> str:
        """The key of the searched model's file that the bundle uses."""
        return self.setup.target.shipped(self.files(SEARCHED))

    @property
    def usual_baselines(self) -> tuple[str, ...]:
        """Its own or, if it only went on from another run and so has none, that one's."""
        earlier = self.record.get("earlier") or {}
        return self.settings.baselines or tuple(earlier.get("baselines", ()))

    def seen_earlier(self) -> Seen | None:
        """The images of the run that this one went on from."""
        path = self.folder / EARLIER_FOLDER / IMAGES_FILE
        return read_seen(path, FROM_AGAIN) if self.record.get("earlier") else None

    def seen(self) -> Seen | None:
        """Its own images, if it noted them."""
        path = self.folder / IMAGES_FILE
        mend = f"`pipeline run --out {self.folder}` makes it again."
        return read_seen(path, mend) if path.exists() else None

    def predicted_ms(self, name: str) -> float | None:
        """On the device that a limit on latency is for, if its calibration is still at hand."""
        path = Path(self.settings.target or "")
        is_at_hand = path.is_file() and sha256(path) == self.record["target_sha256"]
        if not (is_at_hand or self.settings.board):
            return None
        return self.setup.spec(self.shape_of(name)).cost(self.network(name)).latency_ms or None

    def has_done(self, stage: str) -> bool:
        return bool(self.record["stages"][stage]["state"] == "done")

    def require(self, stage: str) -> None:
        """Refuse unless `stage` and all before it are done."""
        for name in STAGES[: STAGES.index(stage) + 1]:
            if not self.has_done(name):
                raise InputError(
                    f"The {name} stage of {self.folder} is not done. "
                    f"`pipeline run --out {self.folder}` does all that is left."
                )

    def reopen_after(self, stage: str) -> None:
        for later in STAGES[STAGES.index(stage) + 1 :]:
            self.record["stages"][later]["state"] = "pending"

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if index := STAGES.index(name):
            self.require(STAGES[index - 1])
        yield
        self.record["stages"][name]["state"] = "done"
        self.save()

    @contextmanager
    def timing(self, entry: dict[str, Any]) -> Iterator[None]:
        """Add to a task's seconds, whenever the run is saved."""
        self._clock = entry, time.monotonic() - entry["seconds"]
        self.save()
        try:
            yield
        finally:
            self.save()
            self._clock = None

    def seconds(self, *tasks: str) -> float:
        """The time spent on these tasks, or on all parts of these stages."""
        entries = self.record["tasks"].items()
        spent = (e["seconds"] for name, e in entries if {name, name.partition("/")[0]} & set(tasks))
        return round(float(sum(spent)), 2)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run for this process alone, and clear what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise RunError(
            f"Another process is working on {folder}. Wait for it to end, or use another --out."
        ) from None
    try:
        for leftover in folder.rglob(".partial-*"):
            leftover.unlink()
        yield
    finally:
        lock.release()
