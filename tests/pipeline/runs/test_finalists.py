import json

import pytest

import pipeline
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.fixed import FixedNetwork
from pipeline.search import halving
from pipeline.stages import finalists, retrain, trials
from pipeline.training.retrain import Retraining

pytestmark = pytest.mark.slow

FINALISTS = {
    "search.finalists": 4,
    "search.alpha_learning_rate": 0.3,
    "baselines": "unsearched",
    "precision": "fp32",
}


def weights(run, name):
    return (run / "models" / name / "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def held(tiny, tmp_path_factory):
    return pipeline.run(tiny | FINALISTS, tmp_path_factory.mktemp("finals")).folder


@pytest.mark.parametrize(
    ("early", "late", "work", "expected"),
    [
        ([1.0, 0.8, 0.9, 1.1], [0.6, 0.5, 0.1, 0.1], [1, 1, 1, 1], 1),
        ([1.5, 0.8, 0.9, 1.1], [0.4, 0.5, 0.1, 0.1], [1, 1, 1, 1], 0),
        ([1.0, 0.8, 0.9, 1.1], [0.5, 0.503, 0.1, 0.1], [3, 2, 1, 1], 1),
        ([1.0, 0.8, 0.9, 1.1], [0.5, 0.503, 0.1, 0.1], [1.01, 1, 1, 1], 0),
        ([1.0, 0.8, 0.801, 1.1], [0.9, 0.5, 0.1, 0.1], [3, 2, 1, 1], 1),
    ],
    ids=["the best", "the start stays in", "the faster of a tie", "hardly faster", "too soon"],
)
def test_halving_trains_only_those_that_are_left(early, late, work, expected):
    asked = []

    def loss_at(index, step):
        asked.append(step)
        return {80: early, 200: late}[step][index]

    assert halving.winner(work, 200, loss_at) == expected
    assert sorted(asked) == [80] * 4 + [200] * 2


def test_halving_stops_at_a_round_that_shows_no_spread():
    asked = []
    assert halving.winner([3, 2, 1, 2], 200, lambda _, step: asked.append(step) or 1.0) == 2
    assert asked == [80] * 4


def test_a_small_pretrained_network_does_not_win_by_beginning_sooner():
    """The losses are TrashNet's in 88 KiB, where the first ended six points ahead."""
    params, losses = (152_000, 35_000), ({27: 3.125, 166: 2.715}, {27: 2.815, 166: 2.667})

    def loss_at(index, step):
        return losses[index][step] * halving.tuning_handicap(params[index], params[0], step / 166)

    assert halving.winner([8.7, 7.9], 166, loss_at) == 0
    assert loss_at(1, 27) > loss_at(0, 27)


@pytest.mark.parametrize(("lead", "cells"), [(0.02, 3), (0.1, 2)])
def test_a_shallower_network_needs_more_than_its_early_lead(
    tiny, tmp_path, monkeypatch, lead, cells
):
    def families(*_):
        for depth in (3, 2):
            yield "unsearched", FixedNetwork(Stack(typical(EDGE), Plan(depth, 8, 2)))

    losses = iter([1.0, 1.0 - lead])
    monkeypatch.setattr(finalists, "_families", families)
    monkeypatch.setattr(Retraining, "loss_after", lambda *_: next(losses))
    pipeline.run(tiny | FINALISTS | {"space": "edge", "baselines": "none"}, tmp_path)
    assert json.loads((tmp_path / "search/plan.json").read_bytes())["plan"]["cells"] == cells


def test_the_report_shows_the_finalists_and_the_winner_is_shipped(held):
    finalists = json.loads((held / "search/plan.json").read_bytes())["finalists"]
    (winner,) = (each for each in finalists if each["won"])
    assert (finalists[0]["origin"], len(finalists) > 2) == ("unsearched", True)
    assert all(27_000 <= each["params"] <= 30_000 for each in finalists)
    assert (
        json.loads((held / "models/searched/metrics.json").read_bytes())["params"]
        == winner["params"]
    )
    assert "The search's finalists" in (held / "report/report.md").read_text()
    assert not (held / "search/finals").exists()


def test_going_on_from_a_finalist_is_the_same_as_training_from_the_start(
    held, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(retrain, "copy_trial_checkpoint", lambda *_: None)
    pipeline.run(tiny | FINALISTS, tmp_path)
    assert [weights(tmp_path, n) == weights(held, n) for n in ("searched", "unsearched")] == [
        True
    ] * 2


def test_finalists_that_were_stopped_end_the_same(
    held, flags, command, work, tmp_path, monkeypatch
):
    run_steps, calls = trials.run_steps, []

    def stop_the_third(*arguments, until):
        calls.append(until)
        run_steps(*arguments, until=until - (len(calls) == 3))
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(trials, "run_steps", stop_the_third)
    words = "run", *flags, *(f"--set={k}={v}" for k, v in FINALISTS.items()), "--out", tmp_path
    assert command(*words)[0] == 1
    work.clear()
    assert command(*words)[0] == 0
    # The first round ends at step 3 and the second at step 6. The third trial lacked one step.
    others = len(json.loads((held / "search/plan.json").read_bytes())["finalists"]) - 3
    steps = work.steps["training"]
    assert steps[: 1 + 3 * others] == [2, *[0, 1, 2] * others]
    assert steps[steps.index(6) :][:24] == list(range(6, 30))
    assert (steps.count(0), work.steps["search"]) == (others, [])
    assert weights(tmp_path, "searched") == weights(held, "searched")


def test_the_bundle_is_ready_before_a_rival_trains(flags, command, tmp_path, monkeypatch):
    step, had_bundle = Retraining.step, []

    def noting(trainer, index):
        had_bundle.append((tmp_path / "bundle/device.pyz").exists())
        step(trainer, index)

    monkeypatch.setattr(Retraining, "step", noting)
    assert command("run", *flags, "--set=train.steps=2", "--out", tmp_path)[0] == 0
    assert had_bundle == [False, False, True, True]


def test_an_untrained_baseline_is_made_once_and_again_if_the_cache_goes(tiny, tmp_path):
    given = tiny | {
        "baselines": "shufflenet_v2_x0_5",
        "train.stock_baselines_up_to": 0,
        "method": "random",
        "train.steps": 2,
    }

    def file_of(name):
        folder = pipeline.run(given, tmp_path / name).folder
        path = (folder / "models/shufflenet_v2_x0_5/model.onnx").resolve()
        return path, path.stat().st_mtime_ns

    path, written = file_of("first")
    assert not path.is_relative_to(tmp_path)
    assert file_of("second") == (path, written)
    path.unlink()
    assert file_of("first")[1] != written


def test_subnets_of_a_pretrained_network_have_a_handicap_by_their_parameters(
    pretrained, tmp_path, monkeypatch
):
    monkeypatch.setattr(Retraining, "loss_after", lambda *_: 1.0)
    monkeypatch.setattr(halving, "tuning_handicap", lambda own, first, _: first / own)
    pipeline.run(pretrained | FINALISTS | {"teacher": None, "baselines": "none"}, tmp_path)
    finalists = json.loads((tmp_path / "search/plan.json").read_bytes())["finalists"]
    assert (len(finalists) > 2, sum(each["won"] for each in finalists)) == (True, 1)
    for each in finalists:
        assert set(each["losses"].values()) == {finalists[0]["params"] / each["params"]}
