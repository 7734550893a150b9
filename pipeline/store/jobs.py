"""Pieces of work, each done once for its inputs. Costly work is set aside, never deleted.

A task's file is trusted only while it has the hash that was recorded when the task succeeded.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from pipeline.config.schema import FIELDS, Values
from pipeline.console import info
from pipeline.store.folder import Run, read_json, spare_of
from pipeline.store.format1 import FORMAT, migrated_task
from pipeline.store.inputs import Inputs
from profiling.files import sha256, write_bytes, write_json

ORIGIN_FILE = "made-from.json"


@dataclass(frozen=True)
class Job:
    run: Run
    name: str
    """`stage`, or `stage/part`."""
    inputs: Inputs = field(default_factory=Inputs)
    outputs: Sequence[Path] = ()
    keep: Path | None = None
    """The folder of a costly task."""
    reopens_later_stages: bool = True
    spared: Sequence[Path] = ()
    """Small outputs with a hidden copy, so that saving one from a spreadsheet costs no training."""
    digest: Callable[[Path], str] = sha256

    def is_done(self) -> bool:
        """Changes nothing."""
        return bool(self._entry and self._entry["done"] and not self._reasons_to_redo())

    def ensure(self, work: Callable[[], None]) -> None:
        self.clear_if_stale()
        if not (self._entry and self._entry["done"]):
            with self.recorded():
                work()

    @property
    def was_begun(self) -> bool:
        return self._entry is not None

    def clear_if_stale(self) -> None:
        """Say why, and set the work aside. Work that was set aside with these inputs comes back."""
        self._put_back_spares()
        if not (entry := self._entry) or not (reasons := self._reasons_to_redo()):
            return
        for path in () if self.keep else self._untrusted(self.outputs):
            path.unlink(missing_ok=True)
        info(f"Redoing {self.name}: {'; '.join(reasons)}.")
        del self.run.record["tasks"][self.name]
        self._reopen()
        if self.keep:
            self._set_aside(self.keep, entry)
            if _changes(entry["inputs"], self.inputs) and self._bring_back(self.keep):
                self.clear_if_stale()

    @contextmanager
    def recorded(self, seconds: float = 0.0) -> Iterator[None]:
        """Note and time the work. An unfinished task's time goes on from where it was."""
        seconds += self._entry["seconds"] if self._entry and not self._entry["done"] else 0.0
        entry = {
            "format": FORMAT,
            "inputs": self.inputs.stored(),
            "done": False,
            "seconds": seconds,
        }
        self.run.record["tasks"][self.name] = entry
        self._reopen()
        with self.run.timing(entry):
            yield
            for path in self.spared:
                write_bytes(spare_of(path), path.read_bytes())
            hashes = {self.run.key_of(path): self.digest(path) for path in self.outputs}
            entry |= {"done": True, "outputs": hashes}

    def _reopen(self) -> None:
        stage = self.name.partition("/")[0]
        self.run.record["stages"][stage]["state"] = "running"
        if self.reopens_later_stages:
            self.run.reopen_after(stage)

    @property
    def _entry(self) -> dict[str, Any] | None:
        entry: dict[str, Any] | None = self.run.record["tasks"].get(self.name)
        return entry

    def _reasons_to_redo(self) -> list[str]:
        if not (entry := self._entry):
            return []
        return _changes(entry["inputs"], self.inputs) or [
            f"{path.name} {'has changed since it was written' if path.exists() else 'is missing'}"
            for path in self._untrusted(self.outputs)
        ]

    def _untrusted(self, paths: Sequence[Path]) -> list[Path]:
        is_done = self._entry and self._entry["done"]
        return [path for path in paths if is_done and not self._is_as_recorded(path, path)]

    def _is_as_recorded(self, output: Path, file: Path) -> bool:
        recorded = (self._entry or {}).get("outputs", {}).get(self.run.key_of(output))
        return file.is_file() and (recorded is None or recorded == self.digest(file))

    def _put_back_spares(self) -> None:
        for path in self._untrusted(self.spared):
            if self._is_as_recorded(path, spare_of(path)):
                how = "was missing"
                if path.exists():
                    how = f"had changed, and is now {path.rename(self._free_place(path.name))}"
                info(f"{path} {how}. It is written again as it was.")
                write_bytes(path, spare_of(path).read_bytes())

    def _free_place(self, name: str) -> Path:
        (previous := self.run.folder / "previous").mkdir(exist_ok=True)
        places = (previous / f"{name}-{n}" for n in count(1))
        return next(place for place in places if not place.exists())

    def _set_aside(self, folder: Path, entry: dict[str, Any]) -> None:
        if folder.exists() and any(folder.iterdir()):
            write_json(folder / ORIGIN_FILE, entry)
            info(f"The earlier work is kept in {folder.rename(self._free_place(folder.name))}.")

    def _bring_back(self, folder: Path) -> bool:
        for origin in sorted(self.run.folder.glob(f"previous/{folder.name}-*/{ORIGIN_FILE}")):
            entry = migrated_task(read_json(origin), self.run.record["settings"])
            if not _changes(entry["inputs"], self.inputs):
                info(f"That was done before: taking it back from {origin.parent}.")
                # Recorded first: a kill in between must not leave this work under other inputs.
                self.run.record["tasks"][self.name] = entry
                self.run.save()
                (origin.parent.replace(folder) / ORIGIN_FILE).unlink()
                return True
        return False


def _changes(before: Values, inputs: Inputs) -> list[str]:
    """An input that is newer than the record stood at None or, if a setting, at its default."""
    now = inputs.stored()
    newer = {key: FIELDS[key].default if key in FIELDS else None for key in now.keys() - before}
    newer = json.loads(json.dumps(newer))
    for earlier in (before, newer):
        if keys := [key for key in now if key in earlier and earlier[key] != now[key]]:
            return [_describe(key, earlier[key], now[key]) for key in keys]
    return []


def _describe(key: str, before: object, now: object) -> str:
    if any(isinstance(v, dict) or re.search("[0-9a-f]{64}", str(v)) for v in (before, now)):
        return f"its {key} changed"
    old, new = ("none" if value is None else json.dumps(value) for value in (before, now))
    return f"{key} changed from {old} to {new}"
