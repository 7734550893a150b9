import html
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline.search.algorithm import Search
from pipeline.store.jobs import Job
from pipeline.training.retrain import Retraining

CLASSES = ("=1+1", "<script>alert(1)<", "$a_b$ | [bold]*x*\x1b[31m")
TINY = {
    "preset": "smoke",
    "space": "edge",
    "max_params": "30k",
    "device": "cpu",
    "baselines": "resnet-matched",
    "precision": "fp32,int8",
    "search.steps": 12,
    "train.steps": 30,
    "train.validations": 3,
    "train.drop_path": 0.1,
    "augment.crop": 4,
    "augment.cutout": 8,
    "profile.seconds": 0.02,
    "profile.runtimes": "onnxruntime-cpu",
    "compute.checkpoint_seconds": 0,
}


@dataclass
class Work:
    """The names of the jobs that did their work, and the indices of the steps that ran."""

    jobs: list = field(default_factory=list)
    steps: dict = field(default_factory=lambda: {"search": [], "training": []})

    def clear(self):
        for each in (self.jobs, *self.steps.values()):
            each.clear()


@pytest.fixture
def work(monkeypatch):
    """Record the work that this process does during the test. A job is noted when it begins."""
    work, recorded = Work(), Job.recorded

    @contextmanager
    def noted_job(job, *arguments, **named):
        work.jobs.append(job.name)
        with recorded(job, *arguments, **named):
            yield

    def noted_step(kind, step):
        def noted(trainer, index):
            step(trainer, index)
            work.steps[kind].append(index)

        return noted

    monkeypatch.setattr(Job, "recorded", noted_job)
    monkeypatch.setattr(Search, "step", noted_step("search", Search.step))
    monkeypatch.setattr(Retraining, "step", noted_step("training", Retraining.step))
    return work


@pytest.fixture
def reported(command):
    """Run `pipeline report` on a run, and give the text of its page without the tags."""

    def text(run, *words):
        status, _, messages = command("report", run, *words)
        assert status == 0, messages
        return html.unescape(re.sub("<[^>]*>", "", (run / "report/report.html").read_text()))

    return text


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Lopsided class folders of odd-sized noise, whose names would be code if they could."""
    folder, generator = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for label, (name, count) in enumerate(zip(CLASSES, (60, 40, 3), strict=True)):
        (folder / name).mkdir()
        for index in range(count):
            pixels = generator.integers(0, 100, (9, 9, 3)) + 70 * label
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="session")
def tiny(images):
    return TINY | {"data": str(images)}


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    return pipeline.run(tiny, tmp_path_factory.mktemp("runs") / "finished")


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "moved")


@pytest.fixture(scope="session")
def flags(tiny):
    return [f"--set={key}={value}" for key, value in tiny.items()]


@pytest.fixture(scope="session")
def pretrained(tiny, timm_folder):
    sources = {"pretrained": "mobilenetv2_035", "teacher": "test_efficientnet"}
    changes = {"space": None, "precision": "fp32", "image_size": None, "baselines": "unsearched"}
    given = tiny | changes | {key: str(timm_folder(name)) for key, name in sources.items()}
    return {key: value for key, value in given.items() if value is not None} | {
        "train.frozen_stride": 2,
        "augment.zoom": True,
        "augment.noise": True,
        "augment.outliers": True,
    }
