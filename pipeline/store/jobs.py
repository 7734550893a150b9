"""A job is a piece of work that is done once for its inputs.

A job's file is trusted only while it has the hash that was recorded when the job succeeded. Costly
work that has gone stale is set aside in previous/, and is never deleted.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.config.schema import Values
from pipeline.console import info
from pipeline.previous import move_to_previous
from pipeline.store.folder import Run, read_json, spare_of
from pipeline.store.inputs import Inputs
from pipeline.store.record import JobRecord
from profiling.files import sha256, write_bytes, write_json

ORIGIN_FILE = "made-from.json"


@dataclass(frozen=True)
class Job:
    run: Run
    name: str
    """This is `stage`, or `stage/part`."""
    inputs: Inputs = field(default_factory=Inputs)
    outputs: Sequence[Path] = ()
    keep: Path | None = None
    """The folder of a costly job, which is set aside when the job goes stale."""
    reopens_stages: bool = True
    """Whether doing the job marks its stage, and those after it, as not done."""
    spared: Sequence[Path] = ()
    """Small outputs that get a hidden copy, so that editing one by mistake costs no training."""
    digest: Callable[[Path], str] = sha256

    def is_done(self) -> bool:
        """Asking this changes nothing."""
        return bool(self._record and self._record.done and not self._reasons_to_redo())

    def ensure(self, work: Callable[[], None]) -> None:
        self.clear_if_stale()
        if not (self._record and self._record.done):
            with self.recorded():
                work()

    @property
    def was_begun(self) -> bool:
        return self._record is not None

    def clear_if_stale(self) -> None:
        """Say why the work is stale and set it aside. Earlier work with these inputs comes back."""
        self._put_back_spares()
        if not (record := self._record) or not (reasons := self._reasons_to_redo()):
            return
        for path in () if self.keep else self._untrusted(self.outputs):
            path.unlink(missing_ok=True)
        info(f"Redoing {self.name}: {'; '.join(reasons)}.")
        del self.run.record.jobs[self.name]
        self._reopen()
        if self.keep:
            self._set_aside(self.keep, record)
            if self._changes_since(record) and self._bring_back(self.keep):
                self.clear_if_stale()

    @contextmanager
    def recorded(self, seconds: float = 0.0) -> Iterator[None]:
        """Record and time the work. An unfinished job's time continues from where it was."""
        seconds += self._record.seconds if self._record and not self._record.done else 0.0
        record = self.run.record.jobs[self.name] = JobRecord(inputs=self._inputs, seconds=seconds)
        self._reopen()
        with self.run.timing(record):
            yield
            for path in self.spared:
                write_bytes(spare_of(path), path.read_bytes())
            record.outputs = {self.run.key_of(path): self.digest(path) for path in self.outputs}
            record.done = True

    def _reopen(self) -> None:
        if self.reopens_stages:
            self.run.record.stages[stage := self.name.partition("/")[0]].state = "running"
            self.run.reopen_after(stage)

    @property
    def _record(self) -> JobRecord | None:
        return self.run.record.jobs.get(self.name)

    @property
    def _inputs(self) -> Values:
        data = {"data": self.run.record.data.fingerprint} if self.inputs.reads_the_data else {}
        return self.inputs.stored() | data

    def _changes_since(self, record: JobRecord) -> list[str]:
        pairs = ((key, record.inputs.get(key), now) for key, now in self._inputs.items())
        changed = [pair for pair in pairs if pair[1] != pair[2]]
        # If the job is now of another kind, the inputs that both kinds share say why.
        shared = [pair for pair in changed if pair[0] in record.inputs]
        return [_describe(*pair) for pair in shared or changed]

    def _reasons_to_redo(self) -> list[str]:
        return (self._changes_since(self._record) if self._record else []) or [
            f"{path.name} {'has changed since it was written' if path.exists() else 'is missing'}"
            for path in self._untrusted(self.outputs)
        ]

    def _untrusted(self, paths: Sequence[Path]) -> list[Path]:
        is_done = self._record and self._record.done
        return [path for path in paths if is_done and not self._is_as_recorded(path, path)]

    def _is_as_recorded(self, output: Path, file: Path) -> bool:
        recorded = self._record and self._record.outputs.get(self.run.key_of(output))
        return file.is_file() and (recorded is None or recorded == self.digest(file))

    def _put_back_spares(self) -> None:
        for path in self._untrusted(self.spared):
            if self._is_as_recorded(path, spare_of(path)):
                how = "was missing"
                if path.exists():
                    how = f"had changed, and is now {move_to_previous(self.run.folder, path)}"
                info(f"{path} {how}. It is written again as it was.")
                write_bytes(path, spare_of(path).read_bytes())

    def _set_aside(self, folder: Path, record: JobRecord) -> None:
        if folder.exists() and any(folder.iterdir()):
            write_json(folder / ORIGIN_FILE, record.model_dump())
            info(f"The earlier work is kept in {move_to_previous(self.run.folder, folder)}.")

    def _bring_back(self, folder: Path) -> bool:
        for origin in sorted(self.run.folder.glob(f"previous/{folder.name}-*/{ORIGIN_FILE}")):
            if not self._changes_since(record := JobRecord(**read_json(origin))):
                info(f"That was done before: taking it back from {origin.parent}.")
                # This is recorded first, so that a kill cannot leave the work under other inputs.
                self.run.record.jobs[self.name] = record
                self.run.save()
                (origin.parent.replace(folder) / ORIGIN_FILE).unlink()
                return True
        return False


def _describe(key: str, before: object, now: object) -> str:
    if any(isinstance(v, dict) or re.search("[0-9a-f]{64}", str(v)) for v in (before, now)):
        return f"its {key} changed"
    old, new = ("none" if value is None else json.dumps(value) for value in (before, now))
    return f"{key} changed from {old} to {new}"
