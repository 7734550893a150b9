import numpy as np
import pytest
import torch

from pipeline.audit import labels
from pipeline.audit.findings import findings_from
from pipeline.audit.label_next import worth_labelling
from pipeline.audit.labels import PENALTY, _left_out


def clustered(kinds, seed):
    centres = np.random.default_rng(0).normal(size=(20, 48))
    return (centres[kinds] + np.random.default_rng(seed).normal(0, 0.6, (len(kinds), 48))).astype(
        "f"
    )


@pytest.mark.parametrize("group", [[0], [2, 3, 7], [0, 1, 2, 3, 4, 9]])
def test_leaving_a_group_out_in_closed_form_is_the_same_as_fitting_again(group):
    generator = torch.Generator().manual_seed(0)
    points, wanted, weights = (
        torch.rand(*shape, generator=generator) for shape in ((12, 5), (12, 3), (12,))
    )
    found = labels._left_out(points, wanted, weights, [torch.tensor(group)])
    for row in range(12):
        kept = torch.ones(12)
        kept[group if row in group else row] = 0
        weighted = points * (weights * kept)[:, None]
        gram = points.T @ weighted + labels.PENALTY * torch.eye(5)
        assert points[row] @ torch.linalg.solve(gram, weighted.T @ wanted) == pytest.approx(
            found[row], abs=1e-4
        )


def test_swapped_labels_come_first_and_a_stray_photo_is_of_no_class():
    truth = np.arange(300) % 3
    features, given = clustered(np.r_[truth[:-1], 9], 1), truth.copy()
    given[:8] = (truth[:8] + 1) % 3
    found = findings_from(features, features[:0], given, 3)
    wrong = {each.photo: each.suggested for each in found.suspects if each.is_probably_wrong}
    assert ({**wrong, 299: 2}, len(found.suspects)) == ({**dict(enumerate(truth[:8])), 299: 2}, 30)
    assert (found.of_no_class, found.label_next) == ([299], [])


@pytest.mark.parametrize("swapped", [0, 20])
@pytest.mark.parametrize(("gap", "reliable"), [(6, True), (2, False)])
def test_a_teacher_that_often_errs_calls_no_label_wrong(gap, reliable, swapped):
    truth = np.arange(400) % 2
    features = np.random.default_rng(0).normal(size=(400, 20)) + gap * np.outer(
        truth, np.eye(20)[0]
    )
    given = np.where(np.arange(400) < swapped, 1 - truth, truth)
    verdicts = labels.verdicts_on(np.float32(features), given, 2)
    found = verdicts.probably_wrong
    assert (verdicts.reliable, len(found) > 0) == (reliable, reliable and swapped > 0)
    assert (found >= swapped).sum() <= 2


def test_a_weak_teachers_few_doubts_about_right_labels_are_not_called_wrong_labels(monkeypatch):
    truth = np.arange(800) % 10
    features = np.random.default_rng(0).normal(size=(800, 30)) + 3 * np.eye(30)[truth]
    assert not labels.verdicts_on(np.float32(features), truth, 10).reliable
    monkeypatch.setattr(labels, "LEAST_AGREEMENT", 0)
    assert len(labels.verdicts_on(np.float32(features), truth, 10).probably_wrong)


def test_a_teacher_that_gives_up_a_rare_class_does_not_call_its_labels_wrong():
    """The photos of the rare class look just like the others."""
    given = np.int64(np.arange(500) < 10)
    verdicts = labels.verdicts_on(clustered(0 * given, 1), given, 2)
    assert (verdicts.reliable, verdicts.probably_wrong.tolist()) == (False, [])


def test_the_first_picks_are_of_kinds_of_photo_that_have_no_label():
    def near(kinds, seed):
        return clustered(kinds, seed) + 2 * clustered([19], 0)

    known, kinds = np.arange(20) % 2, np.r_[np.arange(200) % 2, [2] * 15, [3] * 15]
    picks = worth_labelling(near(known, 1), near(kinds, 2), np.float32(np.eye(4)[kinds, :2]), 100)
    assert (sorted(kinds[picks[:2]]), len(set(picks))) == ([2, 3], 100)


@pytest.mark.parametrize("size", [3, 20])
def test_an_answer_is_that_of_a_fit_without_the_photos_group(size):
    generator = torch.Generator().manual_seed(0)
    points, wanted = (torch.randn(60, width, generator=generator) for width in (8, 3))
    weights = torch.rand(60, generator=generator)
    answers = _left_out(points, wanted, weights, [torch.arange(size)])
    for rows in (torch.arange(size), torch.tensor([59])):
        weighted = (points * weights[:, None]).index_fill(0, rows, 0).T
        fit = torch.linalg.solve(weighted @ points + PENALTY * torch.eye(8), weighted @ wanted)
        torch.testing.assert_close(answers[rows], points[rows] @ fit, atol=1e-4, rtol=0)
