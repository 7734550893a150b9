"""Every solver must survive features that are constant, repeated, or the same for all photos."""

import numpy as np
import pytest
import torch

from pipeline.audit.label_next import worth_labelling
from pipeline.audit.labels import verdicts_on
from pipeline.teacher.head import components_of, fit_head, standardised
from pipeline.training.probe import _ridge

LABELS = np.arange(36) % 3
NOISE = np.random.default_rng(0).standard_normal((36, 1280), np.float32)
SOUND = np.maximum(NOISE + 2 * NOISE[LABELS], 0)
IS_LIVE = np.arange(1280) % 2 == 1
SEPARABLE = {
    "half are zero": SOUND * IS_LIVE,
    "most are zero": SOUND * (np.random.default_rng(1).random(1280) < 0.1),
    "half are large and constant": np.where(IS_LIVE, SOUND, 1000 * NOISE[0]),
    "repeated features": np.tile(SOUND[:, :64], 20),
    "repeated photos": SOUND[LABELS],
}
ALL_EQUAL = {"equal": np.tile(1000 * NOISE[0], (36, 1)), "zero": 0 * NOISE}
CASES = SEPARABLE | ALL_EQUAL


@pytest.mark.parametrize("case", CASES)
def test_the_head_gives_finite_targets_and_learns_from_the_features_that_vary(case):
    head = fit_head(CASES[case], LABELS[:24], 3)
    assert np.isfinite(np.c_[head.logits, components_of(CASES[case], 24, 0)]).all()
    assert case in ALL_EQUAL or np.array_equal(head.logits.argmax(1), LABELS)


def test_a_constant_feature_counts_for_nothing():
    points = standardised(SEPARABLE["half are large and constant"])
    torch.testing.assert_close(points, standardised(SEPARABLE["half are zero"]))


@pytest.mark.parametrize("case", CASES)
def test_the_audit_finds_a_wrong_label_unless_the_features_say_nothing(case):
    verdicts = verdicts_on(CASES[case], np.r_[1, LABELS[1:]], 3)
    assert np.isfinite(verdicts.scores).all()
    assert verdicts.probably_wrong.tolist() == ([] if case in ALL_EQUAL else [0])


@pytest.mark.parametrize("case", CASES)
def test_different_photos_are_picked_for_labelling(case):
    picks = worth_labelling(CASES[case][:6], CASES[case][6:], NOISE[6:, :3], 10)
    assert len(set(picks.tolist())) == 10


@pytest.mark.parametrize("case", CASES)
def test_the_probe_predicts_the_class_or_else_the_mean(case):
    features, wanted = torch.from_numpy(CASES[case]), torch.eye(3)[LABELS]
    found = _ridge(features[:30], wanted[:30], features[30:])
    if case in ALL_EQUAL:
        torch.testing.assert_close(found, torch.full((6, 3), 1 / 3))
    else:
        assert found.argmax(1).tolist() == LABELS[30:].tolist()
