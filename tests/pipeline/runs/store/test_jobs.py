import copy as copying
from dataclasses import dataclass

import pytest

from pipeline.config.schema import AugmentSettings, SearchAugment
from pipeline.store.folder import Run
from pipeline.store.inputs import Inputs
from pipeline.store.jobs import Job

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Seeded(Inputs):
    seed: int


@dataclass(frozen=True)
class Augmented(Seeded):
    augment: SearchAugment


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_asking_whether_a_stale_job_is_done_moves_nothing(copy, capsys):
    run, folder = Run.open(copy), copy / "models/searched"
    before = everything_in(copy), copying.deepcopy(run.record)
    job = Job(run, "retrain/searched", Seeded(99), keep=folder)
    assert not job.is_done()
    assert (everything_in(copy), run.record, capsys.readouterr().err) == (*before, "")
    job.clear_if_stale()
    assert not folder.exists()


def test_a_job_depends_on_a_section_only_as_far_as_it_declares(copy):
    def job(**augment):
        return Job(run, "report/part", Augmented(0, AugmentSettings(**augment)))

    run = Run.open(copy)
    job().ensure(lambda: None)
    assert (job(cutout=3).is_done(), job(crop=3).is_done()) == (True, False)


@dataclass(frozen=True)
class Fed(Seeded):
    photos: str | None


def test_any_other_input_newer_than_the_record_counts_once_it_has_a_value(copy):
    run = Run.open(copy)
    Job(run, "report/part", Seeded(0)).ensure(lambda: None)
    assert Job(run, "report/part", Fed(0, None)).is_done()
    assert not Job(run, "report/part", Fed(0, "a hash")).is_done()
