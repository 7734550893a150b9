"""The spec depends on the options and the facts, and not on a run's history."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline.config import presets, resolve
from pipeline.config.facts import Facts
from pipeline.config.kinds import DEFAULT_TEACHER, FALLBACK_SOURCE, SOURCES
from pipeline.config.options import checked, override, values_of
from pipeline.runs.opening import folder_for, started
from pipeline.runs.resolving import first_facts
from pipeline.runs.survey import Survey
from pipeline.store.folder import Run
from pipeline.store.record import RunRecord
from profiling.errors import InputError
from profiling.files import write_json

CHOICES = {
    "preset": ["smoke", "quick", "standard", "paper"],
    "method": ["mc-darts", "mc-pc-darts", "random"],
    "space": ["darts", "edge"],
    "pretrained": [True, "resnet18.a1_in1k", "none"],
    "search.cells": [4],
    "other_sources": [SOURCES[1]],
    "genotype": ["darts-v2"],
    "cells": [4],
    "channels": [16],
    "runtime": ["tensorrt", "litert", "litert-micro"],
    "board": ["esp32-s3"],
    "teacher": [True, "none"],
    "teacher_side": [112],
    "unlabelled": ["dump"],
    "baselines": ["none", "unsearched"],
    "precision": ["fp32"],
    "seed": [3],
    "train.steps": [50, 100_000],
    "train.epochs": [2],
    "train.min_steps": [10],
    "search.outlines": [1],
    "augment.flip": [False],
    "augment.zoom": [True],
    "train.black_padding": [False],
}
BUDGETS = [{"max_params": "200k"}, {"max_macs": "10M"}, {"max_ram": "128KiB"}]
DATA = {
    "fingerprint": "",
    "classes": ["a", "b"],
    "image_size": 32,
    "image_height": 32,
    "image_width": 32,
    "channels": 3,
    "images": {},
}


def stored_run(survey):
    """A run as it is after a restart: through run.json and back."""
    own = {"settings": survey.spec, "given": survey.options, "facts": survey.facts}
    record = RunRecord(**own, genotype=None, target_sha256=None, data=DATA)
    return Run(Path("run"), RunRecord(**json.loads(json.dumps(record.model_dump()))))


def new_survey(options, **facts):
    options = checked({"device": "cpu", "data": "photos"} | options)
    return Survey(options, first_facts(options, options).updated(**facts))


def spec_after(*commands, **facts):
    survey = new_survey(commands[0], **facts)
    for options in commands[1:]:
        survey = Survey.of(stored_run(survey), checked(options))
    return survey.spec


@st.composite
def histories(draw, choices=CHOICES, least=1):
    """Some options, and the same options shuffled and spread over several commands."""
    names = draw(
        st.lists(st.sampled_from(sorted(choices)), min_size=least, max_size=6, unique=True)
    )
    options = {name: draw(st.sampled_from(choices[name])) for name in names}
    commands = [{}]
    for name in draw(st.permutations(names)):
        commands += [{}] * draw(st.booleans())
        commands[-1] = commands[-1] | {name: options[name]}
    return options, commands


@settings(max_examples=300)
@given(histories(), st.sampled_from(BUDGETS), st.sampled_from([500, 50_000]))
def test_the_same_options_give_the_same_spec_in_any_order(history, budget, images):
    (options, (first, *later)), facts = history, {"training_images": images, "image_side": 32}
    try:
        at_once = spec_after(budget | options, **facts)
        in_turn = spec_after(budget | first, *later, {}, **facts)
    except InputError:  # These options contradict each other, or some of them do without the rest.
        assume(False)
    assert values_of(in_turn) == values_of(at_once)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index in range(24):
        (folder / "ab"[index % 2]).mkdir(exist_ok=True)
        pixels = generator.integers(0, 256, (48, 72, 3), np.uint8)
        Image.fromarray(pixels).save(folder / "ab"[index % 2] / f"{index}.png")
    return folder


@pytest.mark.slow
@settings(max_examples=5)
@given(st.data())
def test_real_runs_store_the_same_spec_whatever_their_history(
    photos, timm_folder, tmp_path_factory, data
):
    """Here the facts are really found: the input size, above all, follows from the options."""
    choices = {key: CHOICES[key] for key in ("runtime", "train.steps", "train.epochs", "seed")}
    choices |= {"pretrained": [str(timm_folder("mobilenetv2_035"))], "plan.image_side": [24]}
    options, (first, *later) = data.draw(histories(choices, least=5))
    base = {"preset": "smoke", "data": str(photos), "max_params": "30k", "baselines": "none"}

    def after(*commands):
        folder = tmp_path_factory.mktemp("run")
        for each in commands:
            with started(checked(each), folder):
                pass
        record = json.loads((folder / "run.json").read_bytes())
        return record["settings"], record["data"]["image_width"], record["data"]["images"]

    assert after(base | first, *later, {}) == after(base | options)


def test_a_runtime_that_is_given_later_brings_its_padding_and_takes_it_away():
    budget = BUDGETS[0] | {"pretrained": True}
    later = spec_after(budget, {"runtime": "litert"})
    assert (later.plan.pads_after, later.train.black_padding) == (True, True)
    back = spec_after(budget, {"board": "esp32"}, {"runtime": "onnxruntime-cpu"})
    assert (back.plan.pads_after, back.train.black_padding, back.board) == (False, False, None)


def test_a_changed_default_stays_out_of_a_stored_run_until_an_option_changes_it(monkeypatch):
    run = stored_run(new_survey(BUDGETS[0] | {"pretrained": True}, training_images=500))
    monkeypatch.setitem(presets._PRETRAINED_BY_PRESET["quick"], "train.steps", 77)
    monkeypatch.setattr(resolve, "SOURCES", SOURCES[::-1])
    monkeypatch.setattr(resolve, "MOST_PHOTOS_TAUGHT", {})
    fresh = new_survey(BUDGETS[0] | {"pretrained": True}, training_images=500).spec
    assert (fresh.pretrained, fresh.teacher, fresh.train.steps) == (SOURCES[1], None, 77)

    same = Survey.of(run, checked({"pretrained": True, "sure_accuracy": "90%"})).spec
    assert values_of(same) == values_of(run.record.settings) | {"sure_accuracy": 0.9}
    other = Survey.of(run, {"preset": "standard"}).spec
    assert (other.pretrained, other.teacher, other.train.steps) == (
        SOURCES[0],
        DEFAULT_TEACHER,
        6000,
    )


def test_a_stored_run_keeps_its_space():
    run = stored_run(new_survey({"preset": "standard", "max_macs": "40M", "space": "darts"}))
    del run.record.given["space"]  # As though `darts` had been the default when the run was made.
    for change in ({}, {"method": "random"}, {"genotype": None}):
        assert Survey.of(run, change).spec.space == "darts"
    assert Survey.of(run, {"space": "edge"}).spec.space == "edge"


@pytest.mark.parametrize("preset", ["quick", "standard"])
@pytest.mark.parametrize("more", [{}, {"method": "random"}])
def test_own_images_start_from_a_pretrained_backbone(preset, more):
    options = BUDGETS[1] | {"preset": preset} | more
    asked = spec_after(options | {"pretrained": True}, training_images=500)
    assert spec_after(options, training_images=500) == asked
    assert (asked.pretrained, asked.teacher) == (SOURCES[0], DEFAULT_TEACHER)


@pytest.mark.parametrize(
    ("options", "space"),
    [
        ({"pretrained": "none"}, "edge"),
        ({"pretrained": False, "preset": "standard"}, "darts"),
        ({"space": "edge"}, "edge"),
        ({"genotype": "darts-v2"}, "darts"),
        ({"cells": 4}, "edge"),
        ({"channels": 16}, "edge"),
        ({"search.cells": 4}, "edge"),
        ({"plan.feature_size": 8}, "edge"),
        ({"method": "mc-pc-darts"}, "darts"),
        ({"method": "darts", "max_params": "none"}, "darts"),
        ({"data": "cifar10"}, "edge"),
        ({"preset": "smoke"}, "darts"),
        ({"preset": "paper"}, "darts"),
    ],
)
def test_cells_are_searched_when_anything_asks_for_them(options, space):
    spec = spec_after(BUDGETS[0] | options, training_images=500)
    assert (spec.space, spec.pretrained, spec.teacher) == (space, None, None)


@pytest.mark.parametrize("space", ["edge", "darts"])
def test_a_run_from_when_cells_were_the_default_keeps_them_until_it_is_told_otherwise(space):
    run = stored_run(new_survey(BUDGETS[0] | {"space": space}, training_images=500))
    del run.record.given["space"]
    for change in ({}, {"pretrained": None}):
        once = Survey.of(run, change)
        assert once.spec == Survey.of(stored_run(once), {}).spec == run.record.settings
    fresh = spec_after(BUDGETS[0], training_images=500)
    assert Survey.of(run, checked({"pretrained": True})).spec == fresh


def test_a_length_replaces_that_of_a_preset_or_a_file_but_not_one_that_was_given_before():
    steps, epochs = BUDGETS[0] | {"train.steps": 50}, {"train.epochs": 2}
    lengths = (
        spec_after(BUDGETS[0] | epochs),
        spec_after(override(steps, epochs)),
        spec_after(steps, epochs),
        spec_after(steps, epochs | {"train.steps": "none"}),
    )
    assert [(x.train.steps, x.train.epochs) for x in lengths] == [
        (None, 2),
        (None, 2),
        (50, 2),
        (None, 2),
    ]


@pytest.mark.parametrize(
    ("failed", "backbones"),
    [((), SOURCES), (SOURCES[:1], SOURCES[1:]), (SOURCES, (FALLBACK_SOURCE,))],
)
def test_a_bare_pretrained_takes_the_backbones_that_can_be_downloaded(failed, backbones):
    facts = {"failed_downloads": dict.fromkeys(failed, "offline")}
    spec = spec_after(BUDGETS[1] | {"pretrained": True}, **facts)
    assert (spec.pretrained, *spec.other_sources) == backbones


def test_a_run_is_found_when_a_changed_default_would_name_its_folder_differently(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def store(name, options):
        write_json(
            Path("runs", name, "run.json"), stored_run(new_survey(options)).record.model_dump()
        )
        return Path("runs", name)

    renamed = store("photos-quick-old-mc-darts-200k-seed0", BUDGETS[0])
    store("photos-quick-darts-mc-darts-200k-seed0", BUDGETS[0] | {"space": "darts"})
    store("photos-quick-darts-pc-darts-seed0", {"method": "pc-darts"})
    assert folder_for(new_survey(BUDGETS[0]).options) == renamed
    assert not folder_for(new_survey({"method": "darts"}).options).exists()
    for other in ({"pretrained": True}, {"pretrained": "none"}, {"cells": 4}):
        assert not folder_for(new_survey(BUDGETS[0] | other).options).exists()


@pytest.mark.parametrize(
    ("options", "side", "images", "steps", "is_for_a_camera"),
    [
        ({}, 60, 45_000, 3600, True),
        ({}, 60, 5000, 1200, True),
        ({}, 152, 45_000, 1200, True),
        ({"train.steps": 100}, 60, 45_000, 100, True),
        ({"pretrained": "none"}, 32, 45_000, 2400, False),
        ({"pretrained": "none"}, 60, 45_000, 1800, True),
    ],
)
def test_many_small_images_get_more_steps(options, side, images, steps, is_for_a_camera):
    options = checked({"preset": "quick", "max_params": "100k", **options})
    facts = Facts(own_images=True, image_side=side, training_images=images)
    spec = resolve.resolve(options, facts)
    assert (spec.train.total_steps(images), spec.augment.zoom) == (steps, is_for_a_camera)


@pytest.mark.parametrize(("images", "finalists"), [(90, 4), (750, 2)])
def test_few_labels_get_more_finalists(images, finalists):
    options = checked({"preset": "quick", "max_params": "200k"})
    facts = Facts(own_images=True, image_side=152, training_images=images)
    assert resolve.resolve(options, facts).search.finalists == finalists
