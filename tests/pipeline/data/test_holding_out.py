"""Which unlabelled photos may stand in for the validation images."""

from itertools import compress

import numpy as np
import pytest

from pipeline.config.source import DataSource
from pipeline.data.holding_out import stand_ins_among, whole_groups
from pipeline.data.identity import ImageIndex
from pipeline.data.load import decode_listed, load_dataset, split_of
from pipeline.data.photos import LABELLED, read_photos
from pipeline.data.sources.listing import TRAIN, VAL

FRAMES, CLIPS = 3, range(100, 120)


@pytest.fixture(scope="module")
def given(scene, tmp_path_factory):
    """Twenty clips of a panning camera. The first frames of clips 100 and 101 have labels."""
    root = tmp_path_factory.mktemp("clips")
    (root / "dump").mkdir()
    for split, numbers in (("train", (*range(8), 100, 101)), ("val", (8, 9)), ("test", (10, 11))):
        for number in numbers:
            (folder := root / "data" / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            scene(number).save(folder / f"{number}.png")
    for number in CLIPS:
        for frame in range(1, FRAMES + 1):
            picture = scene(number).resize((120, 90), box=(frame, 0, 120, 90))
            picture.save(root / f"dump/{number}-{frame}.png")
    dataset, dump = load_dataset(str(root / "data")), DataSource(str(root / "dump"))
    manifest = read_photos("--unlabelled", dump, dataset)
    return manifest, split_of(manifest, decode_listed(manifest, dump), "train"), dataset


def clips_chosen(given, room, earlier=None, in_use=lambda path: True, least_groups=1):
    manifest, unlabelled, dataset = given
    paths = [row.path for row in manifest.used]
    usable = np.array([in_use(path) for path in paths])
    chosen = stand_ins_among(manifest, unlabelled, usable, dataset, earlier, room, least_groups)
    return sorted(int(path[:3]) for path in compress(paths, chosen))


def test_groups_are_taken_in_turn_if_they_fit():
    chosen = whole_groups(np.array([7, 3, 3, 3, 7, 5, 9]), 3)
    assert chosen.tolist() == [True, False, False, False, True, True, False]


def test_a_clip_stands_in_whole_or_not_at_all(given):
    clips = clips_chosen(given, 14)
    assert (len(clips), len(set(clips))) == (4 * FRAMES, 4)


def test_many_frames_of_too_few_clips_do_not_stand_in(given):
    assert len(clips_chosen(given, 14, least_groups=4)) == 4 * FRAMES
    assert clips_chosen(given, 14, least_groups=5) == []


def test_a_clip_that_has_a_label_does_not_stand_in(given):
    assert clips_chosen(given, 100) == sorted([*CLIPS[2:]] * FRAMES)


def test_photos_that_are_not_in_use_do_not_stand_in(given):
    assert clips_chosen(given, 100, in_use=lambda path: path >= "119") == [119] * FRAMES


def test_a_clip_that_an_earlier_run_trained_on_does_not_stand_in(given):
    hashes = {row.path: bytes.fromhex(row.hash) for row in given[0].used}
    earlier = ImageIndex({hashes["102-1.png"]: TRAIN, hashes["103-1.png"]: VAL}, [])
    assert set(clips_chosen(given, 100, earlier)) == set(CLIPS[3:])


def test_a_stretch_of_video_that_has_a_labelled_frame_does_not_stand_in(given):
    """Only their paths join these frames, which show different scenes."""
    manifest, unlabelled, dataset = given
    stretch = "119.mp4/stretch-000000/00000"
    rows = [row._replace(path=row.path.replace("119-", stretch)) for row in manifest.rows]
    rows = [row._replace(path=row.path.replace(".png", ".jpg")) for row in rows]
    labelled = next(row for row in dataset.manifest.rows if row.path.endswith("/0.png"))
    rows.append(labelled._replace(path=f"{stretch}0.jpg", split="", left_out=LABELLED))
    video = manifest.model_copy(update={"rows": tuple(rows)}), unlabelled, dataset
    assert set(clips_chosen(video, 100)) == set(CLIPS[2:-1])
