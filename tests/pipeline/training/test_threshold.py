import numpy as np
import pytest

from pipeline.data.augment.corruptions import broken_frames
from pipeline.data.dataset import Shape
from pipeline.tasks.classify.threshold import above_noise, for_accuracy


def answers(count, seed, overconfidence=1.0):
    generator = np.random.default_rng(seed)
    odds = generator.normal(2, 1.6, count)
    right = generator.random(count) < 1 / (1 + np.exp(-odds))
    return 1 / (1 + np.exp(-overconfidence * odds)), right.astype(float)


@pytest.mark.parametrize("overconfidence", [0.6, 1, 2])
@pytest.mark.parametrize("wanted", [0.9, 0.95])
def test_new_sure_answers_are_right_as_often_as_was_asked(wanted, overconfidence):
    confidences, right = answers(100_000, 99, overconfidence)
    found = [for_accuracy(wanted, *answers(300, seed, overconfidence)) for seed in range(10)]
    accuracies = [right[confidences >= threshold].mean() for threshold, _ in found]
    assert np.mean(accuracies) == pytest.approx(wanted, abs=0.015)
    assert np.max(np.abs(np.subtract(accuracies, wanted))) < 0.05


def test_a_figure_that_few_images_cannot_show_is_doubted():
    assert for_accuracy(0.95, *answers(1000, 0))[1] is None
    assert "takes 60 sure" in for_accuracy(0.95, np.full(18, 0.99), np.ones(18))[1]
    assert "surest tenth" in for_accuracy(0.95, answers(500, 0)[0], np.full(500, 0.6))[1]


def test_an_easy_figure_lowers_the_threshold_only_as_far_as_noise_stays_unsure():
    confidences, right = np.linspace(0.505, 1, 100) ** 0.5, np.ones(100)

    def threshold(*of_noise):
        lowest = above_noise(confidences, np.array(of_noise))
        return for_accuracy(0.8, confidences, right, lowest)[0]

    assert threshold(0.5, 0.55) == confidences[0]
    assert 0.735 <= threshold(0.5, 0.715) < 0.74
    assert threshold(0.5, 0.99) == confidences[9]


def test_raising_the_threshold_above_noise_adds_no_doubt():
    confidences = np.linspace(0.96, 0.999, 64)
    assert for_accuracy(0.95, confidences, np.ones(64), confidences[6]) == (confidences[6], None)


@pytest.mark.parametrize("channels", [1, 3])
def test_broken_frames_fit_the_input_and_have_noise_of_many_grains(channels):
    frames = broken_frames(Shape(2, 30, 40, channels))
    assert frames.shape[1:] == (30, 40, channels)
    roughness = np.abs(np.diff(frames[-96:].astype(int), axis=2)).mean(axis=(1, 2, 3))
    assert roughness.max() > 5 * roughness.min() > 0
