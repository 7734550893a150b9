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
        raise InputError(f"{path} is damaged ({error}). Put back a copy, or delete it.") from error


class Run:
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.settings = settings_from(checked(record["settings"]))
        self.given = checked(record["given"])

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

    def is_done(self, task: str, inputs: Values, outputs: Sequence[Path]) -> bool:
        """Tasks are named `stage` or `stage/model`."""
        before = self.record["tasks"].get(task)
        unchanged = before and before["done"] and not self._changes(task, inputs)
        return bool(unchanged) and all(path.exists() for path in outputs)

    @contextmanager
    def task(self, task: str, inputs: Values, keep: Path | None = None) -> Iterator[None]:
        """Record and time a piece of work.

        If it was begun from other inputs, say which, and move `keep` aside: it took hours.
        """
        stage = task.partition("/")[0]
        before = self.record["tasks"].get(task, {})
        changes = self._changes(task, inputs)
        if changes:
            say(f"Redoing {task.replace('/', ' of ')}: {'; '.join(changes)}.")
            if keep and keep.exists() and any(keep.iterdir()):
                say(f"The earlier result is kept in {self._set_aside(keep, before['inputs'])}.")
        seconds = 0.0 if changes or before.get("done") else before.get("seconds", 0.0)
        entry = {"inputs": _as_stored(inputs), "done": False, "seconds": seconds}
        self.record["tasks"][task] = entry
        self.record["stages"][stage]["state"] = "running"
        self.reopen_after(stage)
        self.save()
        began = time.monotonic()
        try:
            yield
            entry["done"] = True
        finally:
            entry["seconds"] = round(seconds + time.monotonic() - began, 2)
            tasks = self.record["tasks"].items()
            total = sum(t["seconds"] for name, t in tasks if name.partition("/")[0] == stage)
            self.record["stages"][stage]["seconds"] = round(total, 2)
            self.save()

    def _changes(self, task: str, inputs: Values) -> list[str]:
        if task not in self.record["tasks"]:
            return []
        before = self.record["tasks"][task]["inputs"]
        return [
            _describe(key, before.get(key), now)
            for key, now in _as_stored(inputs).items()
            # A setting newer than the run changes nothing until the user gives it.
            if before.get(key) != now and (key in before or key in self.given)
        ]

    def _set_aside(self, path: Path, inputs: Values) -> Path:
        places = (self.folder / "previous" / f"{path.name}-{number}" for number in count(1))
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(exist_ok=True)
        write_json(path / "made-from.json", inputs)
        return path.rename(place)


def _as_stored(inputs: Values) -> Values:
    stored: Values = json.loads(json.dumps(inputs))
    return stored


def _describe(key: str, before: object, now: object) -> str:
    if isinstance(now, dict) or re.fullmatch("[0-9a-f]{64}", str(now)):
        return f"its {key} changed"
    return f"{key} changed from {json.dumps(before)} to {json.dumps(now)}"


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
