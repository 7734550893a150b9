"""The locate task: how labels follow pixels, how maps become points, and how points are scored."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline.data.augment.camera import CHANGES
from pipeline.data.augment.training import Augmentation
from pipeline.data.dataset import Shape
from pipeline.data.objects import Box, Spread, as_array, within_crop
from pipeline.tasks import task_of
from pipeline.tasks.locate.loss import peaks_at
from pipeline.tasks.locate.matching import Matches
from profiling.card import ModelCard
from profiling.classifier import pixels_for
from profiling.crop import Crop
from profiling.decoding import PEAK, answers
from profiling.images import ImageSize

shares = st.floats(0.25, 0.75)
sizes = st.builds(ImageSize, st.integers(48, 90), st.integers(48, 90))
crops = st.none() | st.builds(Crop, *[st.floats(0, 0.15)] * 2, *[st.floats(0.7, 0.85)] * 2)


def shape_of(size, classes=1, spread=None):
    return Shape(classes, *size, 1, "locate", spread or Spread(0.1, 0.2))


def frame_with_a_spot(frame, x, y):
    rows, columns = np.indices(frame) + 0.5
    distances = np.hypot(columns / frame.width - x, rows / frame.height - y)
    return Image.fromarray(np.uint8(255 * np.exp(-np.square(distances / 0.04))))


def in_frame(crop, across, down):
    left, top, width, height = crop or (0, 0, 1, 1)
    return left + across * width, top + down * height


def prepared(frame, size, crop, x, y):
    card = ModelCard(("spot",), size, 1, unsure_below=0.5, crop=crop, task="locate")
    objects = as_array([within_crop([Box("spot", x, y, 0.1, 0.1)], crop)], card.classes, size)
    return (
        card,
        torch.tensor(pixels_for(card, frame_with_a_spot(frame, x, y))),
        torch.tensor(objects),
    )


@settings(max_examples=60)
@given(
    sizes,
    crops,
    shares,
    shares,
    st.booleans(),
    st.integers(0, 8),
    st.sets(st.sampled_from(CHANGES)),
)
def test_a_point_follows_its_pixels_through_every_augmentation(
    size, crop, x, y, flips, shift, field
):
    _, pixels, objects = prepared(ImageSize(300, 400), size, crop, *in_frame(crop, x, y))
    torch.manual_seed(shift)
    augmentation = Augmentation(flips, shift, 0, tuple(field), flips)
    batch = pixels.expand(8, -1, -1, -1), objects.expand(8, -1, -1)
    images, moved = task_of(shape_of(size)).augmented(augmentation, *batch, torch.zeros(1))
    for image, ((label, *centre, _, _, _),) in zip(
        images[:, 0].numpy(), moved.tolist(), strict=True
    ):
        assert (label == 0) == all(0 <= share <= 1 for share in centre)
        if all(0.1 < share < 0.9 for share in centre):  # The whole spot is in view.
            weights = (image - 0.5 * image.max()).clip(min=0)
            found = [np.average(line + 0.5, weights=weights) for line in np.indices(size)[::-1]]
            assert found == pytest.approx(np.multiply(centre, size[::-1]), abs=0.75)


@settings(max_examples=60)
@given(sizes, crops, st.tuples(*[st.floats(0.001, 0.999)] * 2), st.sampled_from([2, 4, 8]), sizes)
def test_a_wanted_map_decodes_to_its_point_in_the_given_image(size, crop, place, stride, small):
    frame, (x, y) = ImageSize(7 * small.height, 5 * small.width), in_frame(crop, *place)
    card, _, objects = prepared(frame, size, crop, x, y)
    wanted = peaks_at(objects, shape_of(size), size.reduced(stride))
    logits = torch.logit(0.98 * wanted, 1e-6).numpy()
    ((point,),) = (each.points for each in answers(card, Path("model"), logits, [frame]))
    cell = np.multiply(stride, frame.cropped(crop)[::-1]) / size[::-1]
    error = np.abs([point.x - x * frame.width, point.y - y * frame.height]) / cell
    # A point is a mean of cells' centres, so it cannot follow an object into the map's outer rim.
    at_rim = np.minimum(place, np.subtract(1, place)) * size[::-1] < stride
    assert (error < np.where(at_rim, 1, 0.5 if stride == 2 else 0.35)).all()


def matched(points, boxes):
    objects = as_array([[Box(*box) for box in boxes]], "ab", ImageSize(100, 100))
    return Matches.between([np.array(points, PEAK)], objects)


def test_a_point_is_right_in_a_box_of_its_class_that_has_no_point_yet():
    boxes = [("a", 0.3, 0.3, 0.2, 0.2), ("a", 0.4, 0.3, 0.2, 0.2), ("b", 0.8, 0.8, 0.1, 0.1)]
    points = [
        (0, 0.9, 0.38, 0.3),  # It is in both boxes, and takes the nearer one.
        (0, 0.8, 0.45, 0.3),  # That box is taken.
        (0, 0.7, 0.21, 0.39),  # A corner counts.
        (0, 0.6, 0.8, 0.8),  # The class is wrong.
    ]
    found = matched(points, boxes)
    assert found.found.tolist() == [1, -1, 0, -1]
    assert (found.f1, found.count_error) == (2 * 2 / (4 + 3), 1)
    assert found.by_class(2) == [[2, 4, 2, 2], [1, 0, 0, 1]]
    assert found.average_precision == pytest.approx((1 + 2 / 3) / 3)
    assert 0.6 < found.best_threshold() <= 0.7


@pytest.mark.parametrize(("x", "y", "f1"), [(0.529, 0.5, 1), (0.531, 0.5, 0), (0.525, 0.525, 0)])
def test_a_labelled_point_stands_for_a_circle(x, y, f1):
    assert matched([(0, 0.9, x, y)], [("a", 0.5, 0.5, 0, 0)]).f1 == f1


@pytest.mark.parametrize("channels", [2, 3])
def test_each_loss_is_lowest_for_a_map_that_finds_the_objects(channels):
    shape = shape_of(ImageSize(64, 64), classes=2)
    boxes = [[Box("a", 0.2, 0.3, 0.1, 0.1), Box("b", 0.7, 0.6, 0.2, 0.2)], []]
    objects, task = as_array(boxes, "ab", shape.size), task_of(shape)
    logits = torch.zeros(2, channels, 8, 8, requires_grad=True)
    optimiser = torch.optim.Adam([logits], 0.2)
    for _ in range(100):
        optimiser.zero_grad()
        task.loss(logits, torch.tensor(objects), None).backward()
        optimiser.step()
    figures = task.figures(logits.detach().numpy(), objects, 0.5)
    assert (figures["f1"], figures["count_error"]) == (1, 0)


@pytest.mark.parametrize(
    ("spread", "stride", "words"),
    [
        (Spread(0.1, 0.3), 8, None),
        (Spread(0.04, 0.3), 4, "only 4.0 pixels wide"),
        (Spread(0.1, 0.1), 8, "within 10.0 pixels of another"),
    ],
)
def test_objects_too_small_or_too_close_for_a_map_are_warned_of(spread, stride, words):
    warning = task_of(shape_of(ImageSize(100, 100), spread=spread)).warning_about(stride)
    assert words in warning if words else warning is None
