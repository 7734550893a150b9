from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from pipeline.config.schema import AugmentSettings, ComputeSettings, TrainSettings
from pipeline.data.batches import to_unit_range
from pipeline.data.dataset import NO_LABEL, Split
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import typical
from pipeline.networks.cells.module import _drop
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.networks.modules import PooledNorm
from pipeline.tasks import task_of
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from pipeline.training.objectives import OBJECTIVES, Batch, Objective, Outputs
from pipeline.training.retrain import Retraining
from profiling.errors import InputError, RunError

EVERYTHING = {"drop_path": 0.2, "auxiliary_weight": 0.4, "weight_averaging": 0.2}


def make(dataset, compute, **changes):
    compute.seed(0)
    model = Model.of(Stack(typical(EDGE), Plan(3, 8)), dataset)
    recipe = TrainSettings(**{"steps": 12, "batch_size": 16, "validations": 3} | changes)
    return Retraining(model, dataset, recipe, AugmentSettings(crop=4, cutout=8), compute, 0)


@pytest.mark.slow
def test_the_weights_kept_are_those_that_scored_best_and_hold_no_auxiliary_head(
    noise, cpu, tmp_path
):
    trainer = make(noise, cpu, steps=40, **EVERYTHING)
    run_steps(trainer, "", tmp_path, cpu)
    model = Model.of(Stack(typical(EDGE), Plan(3, 8)), noise).eval()
    model.load_state_dict(trainer.best)
    guesses = model(to_unit_range(torch.from_numpy(noise.val.images))).argmax(1).numpy()
    assert (guesses == noise.val.labels).mean() == trainer.metrics()["val_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("margin", "right", "kept"), [(0, (27, 26, 25), 0), (2, (27, 26, 25), 2), (2, (27, 24, 20), 1)]
)
def test_earlier_weights_are_kept_only_if_they_lead_by_the_margin(noise, cpu, margin, right, kept):
    trainer, scores, weights = make(noise, cpu, validation_margin=margin), iter(right), []

    def answers(now):
        weights.append({name: tensor.clone() for name, tensor in now.items()})
        return torch.eye(3)[(noise.val.labels + (np.arange(30) >= next(scores))) % 3]

    trainer._val_logits = answers
    for index in range(12):
        trainer.step(index)
    torch.testing.assert_close(trainer.best, weights[kept])
    assert trainer.metrics()["val_accuracy"] == right[kept] / 30


@pytest.mark.parametrize(
    ("size", "early"), [((96, 128), (72, 96)), ((72, 72), (64, 64)), ((32, 32), (32, 32))]
)
def test_early_steps_see_smaller_images_unless_those_are_small(noise, cpu, size, early):
    split = Split(np.zeros((6, *size, 3), np.uint8), np.arange(6) % 3)
    trainer = make(replace(noise, train=split, val=split), cpu, steps=10, early_scale=0.75)
    seen = []
    trainer.update = lambda images, *_: seen.append(images.shape[1:3]) or 0
    for index in (0, 5, 6, 9):
        trainer.step(index)
    assert seen == [early, early, size, size]


@pytest.mark.slow
@pytest.mark.parametrize("setting", EVERYTHING.items())
def test_each_regulariser_changes_the_result(noise, cpu, setting):
    plain, changed = (make(noise, cpu, validations=1, **more) for more in ({}, dict([setting])))
    for index in range(12):
        plain.step(index), changed.step(index)
    assert not torch.equal(plain.best["body.stem.0.weight"], changed.best["body.stem.0.weight"])


def test_drop_path_drops_whole_samples_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = _drop(torch.ones(4000, 2, 1, 1), torch.tensor(0.2)).flatten(1)
    assert dropped.unique(dim=0).tolist() == [[0, 0], [1.25, 1.25]]
    assert dropped.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("counts", "smoothing"), [((40, 18, 2), 0), ((2000, 900, 2), 0.1)])
def test_class_weights_give_a_rare_class_an_equal_say_and_no_more(noise, counts, smoothing):
    """An image that tells nothing gets equal logits, and one of a common class keeps its class."""
    labels = np.repeat([0, 1, 2], counts)
    task = task_of(noise.shape)
    weights = torch.tensor(task.label_weights(replace(noise, train=Split(labels, labels))))

    def best_logits(own, smoothing):
        logits = torch.zeros(3, requires_grad=True)
        adam = torch.optim.Adam([logits], 0.05)
        for _ in range(300):
            adam.zero_grad()
            task.loss(logits.expand(len(own), -1), torch.tensor(own), weights, smoothing).backward()
            adam.step()
        return logits.detach().softmax(dim=0).tolist()

    assert best_logits(labels, 0) == pytest.approx([1 / 3] * 3, abs=0.01)
    assert np.argmax(best_logits(labels[:1], smoothing)) == 0


def test_the_trainer_passes_its_class_weights_to_the_loss(noise, cpu):
    labels = np.repeat([0, 1, 2], [40, 18, 2])
    trainer = make(replace(noise, train=Split(noise.train.images, labels)), cpu, class_weights=True)
    # Sure of class 0, so each other image loses 30, and its class's margin over class 0.
    logits = torch.tensor([[30.0, 0, 0]]).expand(60, -1)
    (objective,) = trainer.objectives
    loss = objective.loss(
        Batch(None, torch.from_numpy(labels), None, None), Outputs(logits, None, None)
    )
    assert loss == pytest.approx((18 * (30 + np.log(40 / 18)) + 2 * (30 + np.log(40 / 2))) / 60)


class SureOfBlack(Objective):
    """A toy: black frames are class 2, though the darkest images are class 0."""

    @staticmethod
    def weight(job):
        return 0.5

    def added_images(self, batch):
        return torch.zeros_like(batch.pixels[:3])

    def loss(self, batch, outputs):
        return -outputs.added_logits.log_softmax(dim=1)[:, 2].mean()


def test_a_new_loss_is_one_class_and_one_line(noise, cpu, tmp_path, monkeypatch):
    def answer_for_black():
        trainer = make(noise, cpu, steps=40, validations=1)
        run_steps(trainer, "", tmp_path / str(len(trainer.objectives)), cpu)
        return int(trainer.model.eval()(torch.zeros(1, 3, 8, 8)).argmax())

    before = answer_for_black()
    monkeypatch.setattr("pipeline.training.retrain.OBJECTIVES", [*OBJECTIVES, SureOfBlack])
    assert (before, answer_for_black()) == (0, 2)


def test_images_with_no_label_are_no_class(noise, cpu, tmp_path):
    """Were they taken for the last class, they would outnumber the first one's own."""
    images = np.concatenate([noise.train.images, *[noise.train.images[::3]] * 3])
    train = Split(images, np.r_[noise.train.labels, [NO_LABEL] * 60])
    trainer = make(replace(noise, train=train), cpu, steps=60, class_weights=True)
    run_steps(trainer, "", tmp_path, cpu)
    assert trainer.metrics()["val_accuracy"] > 0.9


def stop_after(trainer, steps, folder):
    for index in range(steps):
        trainer.step(index)
        checkpoint.save(folder, trainer.state, index + 1)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [None, "cut", "one bit"])
def test_a_resumed_training_ends_the_same_even_past_a_damaged_checkpoint(
    noise, cpu, tmp_path, damage, monkeypatch
):
    whole, resumed = make(noise, cpu, **EVERYTHING), make(noise, cpu, **EVERYTHING)
    run_steps(whole, "", tmp_path / "whole", cpu)
    stop_after(make(noise, cpu, **EVERYTHING), 5, tmp_path)
    newest = tmp_path / checkpoint.NAMES[0]
    content = bytearray(newest.read_bytes())
    content[-100] ^= damage == "one bit"
    newest.write_bytes(content[:1000] if damage == "cut" else content)
    monkeypatch.setattr(resumed, "step", step := Mock(wraps=resumed.step))
    run_steps(resumed, "", tmp_path, cpu)
    taken = [call.args[0] for call in step.call_args_list]
    assert taken == list(range(4 if damage else 5, resumed.total_steps))
    torch.testing.assert_close(resumed.state, whole.state, atol=0, rtol=0)


def test_with_no_sound_checkpoint_nothing_is_overwritten(noise, cpu, tmp_path):
    (tmp_path / checkpoint.NAMES[0]).write_text("broken")
    with pytest.raises(InputError, match=r"checkpoint .* is damaged .* delete it"):
        run_steps(make(noise, cpu), "", tmp_path, cpu)
    assert (tmp_path / checkpoint.NAMES[0]).read_text() == "broken"


def test_a_loss_that_is_not_finite_stops_training_and_is_not_saved(noise, cpu, tmp_path):
    compute = replace(cpu, settings=ComputeSettings(checkpoint_seconds=0))
    trainer = make(noise, compute, optimiser="sgd", learning_rate=1e30)
    with pytest.raises(RunError, match=r"not finite at step \d.*train\.learning_rate"):
        run_steps(trainer, "", tmp_path, compute)
    assert checkpoint.restore(tmp_path, trainer.state) > 0
    assert trainer.losses.isfinite().all()


def test_a_scale_after_a_pool_never_turns_negative(noise, cpu):
    trainer = make(noise, cpu, learning_rate=5, validations=1)
    for index in range(12):
        trainer.step(index)
    norms = [m for m in trainer.model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    least = {
        kind: min(m.weight.min() for m in norms if type(m) is kind) for kind in map(type, norms)
    }
    assert least[torch.nn.BatchNorm2d] < 0 <= least[PooledNorm]


def test_a_loss_midway_neither_rests_on_running_statistics_nor_moves_them(noise, cpu):
    trainer = make(noise, cpu)
    for index in range(6):
        trainer.step(index)
    loss = trainer.loss_after(6)
    for name, tensor in trainer.weights.items():
        if name.endswith("running_mean"):
            tensor.add_(5)
    before = {name: tensor.clone() for name, tensor in trainer.state.items()}
    assert trainer.loss_after(6) == loss
    assert all(torch.equal(before[name], tensor) for name, tensor in trainer.state.items())
