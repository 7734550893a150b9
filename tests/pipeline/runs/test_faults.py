"""Real processes that are killed, and real faults of the machine."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.numpy import load_file

import pipeline
from pipeline.commands.failures import explained
from pipeline.data.load import load_dataset
from pipeline.store.folder import locked

pytestmark = pytest.mark.slow

RESULTS = [
    "search/genotype.json",
    "search/history.csv",
    "models/searched/weights.safetensors",
    "models/resnet-matched/weights.safetensors",
    "bundle/model.onnx",
    "bundle/model.int8.onnx",
]


def same_results(one, other):
    return [name for name in RESULTS if (one / name).read_bytes() == (other / name).read_bytes()]


NOTING_STEPS = """
from pipeline.cli import main
from pipeline.search.algorithm import Search
from pipeline.training.retrain import Retraining

def noting(step):
    return lambda trainer, index: print(index, flush=True) or step(trainer, index)

Search.step, Retraining.step = noting(Search.step), noting(Retraining.step)
main()
"""


def steps_saved(folder):
    """The newest checkpoint in a folder may have been killed before it took its name."""
    paths = folder.glob("checkpoint*.safetensors")
    return max((int(load_file(path)["steps_done"]) for path in paths), default=0)


def kill_at_each(run, flags, moments):
    """Start the run once for each moment, and check that it resumes from its last saved step."""
    environment, saved = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}, 0
    for trigger, number, job in moments:
        words = [sys.executable, "-c", NOTING_STEPS, "run", *flags, "--out", run]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(words, text=True, env=environment, **pipes)
        while not (run / trigger).exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(number)
        steps, messages = process.communicate()
        assert not json.loads((run / "run.json").read_bytes())["jobs"][job]["done"]
        assert int(steps.split()[0]) == saved
        saved = steps_saved((run / trigger).parent)
        assert bool(saved) == ("checkpoint" in trigger)
        if number == signal.SIGTERM:
            assert (process.returncode, "run the same command" in messages) == (1, True)


def test_a_run_killed_in_every_stage_ends_as_an_uninterrupted_one(finished, flags, tiny, tmp_path):
    moments = [
        ("search/checkpoint.older.safetensors", signal.SIGKILL, "search"),
        ("models/searched/checkpoint.older.safetensors", signal.SIGKILL, "retrain/searched"),
        ("models/searched/model.onnx", signal.SIGKILL, "export/searched"),
        ("models/resnet-matched/checkpoint.safetensors", signal.SIGTERM, "retrain/resnet-matched"),
    ]
    kill_at_each(run := tmp_path / "run", flags, moments)
    pipeline.run(tiny, run)
    assert same_results(run, finished.folder) == RESULTS
    assert not list(run.rglob(".partial-*")) + list(run.rglob("checkpoint*"))


def test_a_pretrained_run_with_a_teacher_does_too(pretrained, tmp_path):
    given = pretrained | {"baselines": "none", "precision": "fp32,int8"}
    moments = [
        ("search/checkpoint.older.safetensors", signal.SIGKILL, "search"),
        ("models/searched/checkpoint.older.safetensors", signal.SIGKILL, "retrain/searched"),
        ("models/searched/model.onnx", signal.SIGKILL, "export/searched"),
    ]
    kill_at_each(tmp_path / "killed", [f"--set={k}={v}" for k, v in given.items()], moments)
    killed, whole = (pipeline.run(given, tmp_path / name).folder for name in ("killed", "whole"))
    for name in (*(n for n in RESULTS if "resnet" not in n), "teacher/head/targets.safetensors"):
        assert (killed / name).read_bytes() == (whole / name).read_bytes(), name


def test_a_full_disk_loses_nothing(copy, finished, command):
    (copy / "models/searched/weights.safetensors").unlink()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The system refuses to write past this size, as it does when a disk fills.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        status, _, message = command("run", "--out", copy)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (status, "Free some space" in message) == (1, True)
    assert not list(copy.rglob(".partial-*"))
    assert command("run", "--out", copy)[0] == 0
    assert same_results(copy, finished.folder) == RESULTS


def test_a_second_process_is_turned_away(copy):
    with locked(copy):
        words = [sys.executable, "-m", "pipeline", "report", copy]
        second = subprocess.run(words, capture_output=True, text=True)
    assert (second.returncode, "Another process" in second.stderr) == (1, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 4}, "newer than this version"), ({"models": ["../../elsewhere"]}, "damaged")],
)
def test_a_newer_or_strange_run_is_refused_untouched(copy, command, change, message):
    text = json.dumps(json.loads((copy / "run.json").read_bytes()) | change)
    (copy / "run.json").write_text(text)
    for words in (("run", "--out", copy), ("report", copy), ("export", copy)):
        status, _, error = command(*words)
        assert (status, message in error) == (2, True)
    assert (copy / "run.json").read_text() == text


def test_damaged_weights_are_not_exported(copy, command):
    weights = copy / "models/searched/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    status, _, message = command("export", copy)
    assert (status, "has changed since it was written" in message) == (2, True)


def test_a_diverged_training_keeps_the_search_and_can_be_mended(copy, finished, command):
    wild = "--set=train.optimiser=sgd", "--set=train.learning_rate=1e30"
    status, _, message = command("run", "--out", copy, *wild)
    assert (status, "not finite" in message) == (1, True)
    mended = "--set=train.optimiser=muon", "--set=train.learning_rate=0.025"
    assert command("run", "--out", copy, *mended)[0] == 0
    assert same_results(copy, finished.folder) == RESULTS


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_running_out_of_memory_names_the_mend(device):
    with pytest.raises(pipeline.RunError, match=r"Out of memory.*batch_size"), explained():
        torch.empty(2**58, dtype=torch.uint8, device=device)


def test_a_cache_that_cannot_be_mapped_blames_the_memory(images, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr("mmap.mmap", refuse)
    with pytest.raises(pipeline.RunError, match="Out of memory"), explained():
        load_dataset(str(images))
