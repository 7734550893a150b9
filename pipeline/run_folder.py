"""A run's folder, and run.json: its settings, and which work is done and from what inputs."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.console import say
from pipeline.options import checked, settings_from
from pipeline.presets import Values
from pipeline.settings import BASELINES
from profiling.errors import InputError, RunError
from profiling.files import write_json

FORMAT = 1
RUN_FILE = "run.json"
ORIGIN_FILE = "made-from.json"
LOCK_FILE = ".lock"
HOST_FILE = Path("profile", "measurements.json")
DEVICES_FOLDER = Path("profile", "devices")
STAGES = "search", "retrain", "export", "profile", "report"
SEARCHED = "searched"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Put back a copy, or run the run's command "
            "again to make what is missing."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{path} is damaged ({error}). Put back a copy, or delete it to redo its work."
        ) from error


class Run:
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.settings = settings_from(checked(record["settings"]))
        self.given = checked(record["given"])
        self._clock: tuple[dict[str, Any], float] | None = None

    @staticmethod
    def open(folder: Path) -> "Run":
        path = folder / RUN_FILE
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no {RUN_FILE}.")
        record = read_json(path)
        try:
            if record["format"] > FORMAT:
                raise InputError(
                    f"{folder} has format {record['format']}, which is newer than this version "
                    f"reads ({FORMAT}). Upgrade mc-darts-pipeline. The run was left as it is."
                )
            # These names become paths, so a stranger's run.json must not choose them.
            if strange := set(record["models"]) - {SEARCHED, *BASELINES}:
                raise KeyError(strange)
            return Run(folder, record)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Put back a copy.") from error

    def save(self) -> None:
        if self._clock:
            entry, began = self._clock
            entry["seconds"] = round(time.monotonic() - began, 2)
        for name, stage in self.record["stages"].items():
            stage["seconds"] = self.seconds(name)
        write_json(self.folder / RUN_FILE, self.record)

    @property
    def models(self) -> list[str]:
        """The searched model and the baselines that were built, in order."""
        return list(self.record["models"])

    def model_folder(self, name: str) -> Path:
        return self.folder / "models" / name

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

    def is_done(
        self, task: str, inputs: Values, outputs: Sequence[Path], keep: Path | None = None
    ) -> bool:
        """Tasks are named `stage` or `stage/part`, and `keep` is the folder of a costly one.

        If the task must start again, say why, and move that folder aside. One that was moved
        aside with these very inputs comes back.
        """
        before = self.record["tasks"].get(task)
        if before is None:
            return False
        missing = [f"{path.name} is missing" for path in outputs if not path.exists()]
        changes = self._changes(before["inputs"], inputs)
        if reasons := changes or (missing if before["done"] else []):
            say(f"Redoing {task}: {'; '.join(reasons)}.")
            del self.record["tasks"][task]
            self.record["stages"][task.partition("/")[0]]["state"] = "running"
            self.reopen_after(task.partition("/")[0])
            if keep:
                self._set_aside(keep, before)
                if changes and self._bring_back(task, inputs, keep):
                    return self.is_done(task, inputs, outputs, keep)
        return bool(before["done"]) and not reasons

    @contextmanager
    def task(self, task: str, inputs: Values) -> Iterator[None]:
        """Record and time a piece of work. An unfinished one's time goes on from where it was."""
        stage = task.partition("/")[0]
        before = self.record["tasks"].get(task, {"done": True})
        seconds = 0.0 if before["done"] else before["seconds"]
        entry = {"inputs": _as_stored(inputs), "done": False, "seconds": seconds}
        self.record["tasks"][task] = entry
        self.record["stages"][stage]["state"] = "running"
        self.reopen_after(stage)
        self._clock = entry, time.monotonic() - seconds
        self.save()
        try:
            yield
            entry["done"] = True
        finally:
            self.save()
            self._clock = None

    def seconds(self, *tasks: str) -> float:
        """The time spent on these tasks, or on all parts of these stages."""
        entries = self.record["tasks"].items()
        spent = (e["seconds"] for name, e in entries if {name, name.partition("/")[0]} & set(tasks))
        return round(float(sum(spent)), 2)

    def _changes(self, before: Values, inputs: Values) -> list[str]:
        return [
            _describe(key, before.get(key), now)
            for key, now in _as_stored(inputs).items()
            # A setting newer than the run changes nothing until the user gives it.
            if before.get(key) != now and (key in before or key in self.given)
        ]

    def _set_aside(self, folder: Path, entry: dict[str, Any]) -> None:
        if folder.exists() and any(folder.iterdir()):
            places = (self.folder / "previous" / f"{folder.name}-{number}" for number in count(1))
            place = next(place for place in places if not place.exists())
            place.parent.mkdir(exist_ok=True)
            write_json(folder / ORIGIN_FILE, entry)
            say(f"The earlier work is kept in {folder.rename(place)}.")

    def _bring_back(self, task: str, inputs: Values, folder: Path) -> bool:
        for origin in sorted(self.folder.glob(f"previous/{folder.name}-*/{ORIGIN_FILE}")):
            entry = read_json(origin)
            if not self._changes(entry["inputs"], inputs):
                say(f"That was done before: taking it back from {origin.parent}.")
                # Recorded first: a kill in between must not leave this work under other inputs.
                self.record["tasks"][task] = entry
                self.save()
                (origin.parent.replace(folder) / ORIGIN_FILE).unlink()
                return True
        return False


def _as_stored(inputs: Values) -> Values:
    stored: Values = json.loads(json.dumps(inputs))
    return stored


def _describe(key: str, before: object, now: object) -> str:
    if any(isinstance(v, dict) or re.fullmatch("[0-9a-f]{64}", str(v)) for v in (before, now)):
        return f"its {key} changed"
    old, new = ("none" if value is None else json.dumps(value) for value in (before, now))
    return f"{key} changed from {old} to {new}"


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
