import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.sources.listing import TEST, TRAIN, VAL
from pipeline.data.splits import complete_splits


def draw(counts, given_test=0, copies=1):
    """Return the number of images by split and class."""
    labels = np.repeat([*range(len(counts)), 0], [*counts, given_test])
    splits = np.repeat([TRAIN, TEST], [sum(counts), given_test])
    digests = (np.arange(len(labels)) // copies).view("V8")
    table = np.zeros((3, len(counts)), int)
    np.add.at(table, (complete_splits(splits, labels, digests), labels), 1)
    return table


def test_shares_are_the_same_for_each_class():
    assert draw([1000, 50]).tolist() == [[720, 36], [80, 4], [200, 10]]


def test_validation_is_capped_but_a_rare_class_still_gets_one():
    table = draw([100_000, 2, 1], given_test=7)
    assert table[VAL].tolist() == [5000, 1, 0]
    assert table[TEST].tolist() == [7, 0, 0]


def test_copies_of_an_image_stay_on_one_side():
    assert not (draw([33, 63], copies=3) % 3).any()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 50))
def test_every_class_trains_and_is_held_out_where_it_can_be(counts, copies):
    counts = np.array([3, *counts])
    table = draw(counts, copies=copies)
    assert table[TRAIN].all()
    assert table[TEST][counts >= 2].all()
    assert table[VAL][counts >= 3].all()
