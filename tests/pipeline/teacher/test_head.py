import numpy as np
import pytest

from pipeline.teacher import head
from pipeline.teacher.head import are_of_no_class, fit_head
from profiling.decoding import probabilities_of


def clusters(labels, seed, spread=1.0):
    """Each class lies round a direction of its own."""
    noise = np.random.default_rng(seed).normal(size=(len(labels), 40))
    return np.float32(4 * np.eye(40)[labels] + spread * noise)


@pytest.mark.parametrize("landmarks", [2048, 64])
def test_unlabelled_photos_improve_on_a_few_labels(monkeypatch, landmarks):
    monkeypatch.setattr(head, "LANDMARKS", landmarks)
    labels = np.arange(608) % 4
    features = clusters(labels, 0)

    def accuracy(rounds):
        monkeypatch.setattr(head, "ROUNDS", rounds)
        return np.mean(fit_head(features, labels[:8], 4).logits[8:].argmax(1) == labels[8:])

    assert accuracy(4) > max(0.9, accuracy(0) + 0.03)


def test_the_head_is_as_sure_of_its_stand_ins_as_of_new_photos():
    labels = np.arange(1600) % 4
    features = clusters(labels, 0, spread=2.0)
    features[-400:] = features[200:600]  # The stand-ins come again at the end, as new photos.

    def excess(stand_ins):
        logits = fit_head(features, labels[:200], 4, unseen=400, stand_ins=stand_ins).logits
        without = np.delete(features, np.s_[200:600], axis=0)
        new = fit_head(without, labels[:200], 4, unseen=400).logits[-400:]
        return np.subtract(
            *(probabilities_of(x).max(axis=1).mean() for x in (logits[200:600], new))
        )

    assert abs(excess(400)) < 0.005 < 0.02 < excess(0)


def test_the_cross_validated_accuracy_is_that_of_new_photos():
    """It fits every label, even of pure noise."""
    labels = np.arange(200) % 2
    fitted = fit_head(clusters(0 * labels, 0), labels, 2)
    assert np.mean(fitted.logits.argmax(1) == labels) > 0.95
    assert fitted.accuracy == pytest.approx(0.5, abs=0.1)
    assert fit_head(clusters(labels, 0), labels, 2).accuracy > 0.95


def test_frames_of_one_clip_do_not_flatter_the_cross_validated_accuracy():
    """The labels have nothing to do with the features."""
    clips = np.arange(600) // 3
    features = clusters(0 * clips, 0)[clips] + clusters(0 * clips, 1, 0.05)
    assert fit_head(features, clips % 2, 2).accuracy > 0.9
    assert fit_head(features, clips % 2, 2, groups=clips).accuracy == pytest.approx(0.5, abs=0.1)


def test_photos_of_another_kind_are_told_from_those_of_the_classes():
    kinds = np.arange(400) % 4
    odd = are_of_no_class(clusters(np.arange(60) % 3, 0, 0.4), clusters(kinds, 1, 0.4))
    assert (odd[kinds == 3].mean(), odd[kinds < 3].mean() < 0.03) == (1, True)


def test_one_label_a_class_and_features_that_never_vary_still_give_numbers():
    assert np.isfinite(fit_head(np.ones((2, 5), np.float32), np.arange(2), 2).logits).all()
