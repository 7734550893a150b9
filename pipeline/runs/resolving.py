"""From the settings that a user gave to all of a run's: presets, paths and stored values."""

from pathlib import Path

from pipeline.config.given import changed, combine, settings_from, values_of
from pipeline.config.kinds import ANY_SOURCE, DEFAULT_TEACHER, FORMER_SOURCE, SOURCES
from pipeline.config.presets import (
    TEACHER_SIDES,
    default_space,
    following,
    is_for_litert,
    preset_values,
)
from pipeline.config.schema import DATA_RULES, FULL_RANGE, Settings, Values
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.networks.cells.genotype import load_genotype
from pipeline.runs.catalogue import TARGETS, check_names
from pipeline.store.folder import Run
from pipeline.store.format1 import has_field_recipe
from profiling.errors import InputError
from profiling.runtimes.cuda_driver import gpu_problem

RATES = "train.learning_rate", "train.weight_decay", "train.label_smoothing"
LENGTHS = "train.steps", "train.epochs", "train.min_steps", "search.steps"
RECIPE_SETTINGS = (
    "augment.",
    "plan.image_side",
    "plan.pads_after",
    "search.finalists",
    "search.outlines",
    "search.trial_share",
    "train.black_padding",
    "train.frozen_if_cut",
    "train.rate_by_weights",
    "train.calibrate",
    "train.early_scale",
    "train.validation_margin",
    *RATES,
)
"""Where the presets have changed since a run was made, it stays as it was."""
KEPT_COPIES = "pretrained", "teacher", "from_run"
"""What a run needs only until it has its own copy."""


def located(values: Values, folder: Path) -> Values:
    """Make paths absolute, from `folder`: a run is resumed from anywhere."""
    found = dict(values)
    for key in ("data", "unlabelled", "unknown", "corrections", "genotype", "target", *KEPT_COPIES):
        if not (text := values.get(key)) or (key == "data" and text in NAMED_SOURCES):
            continue
        path = (folder / Path(text).expanduser()).absolute()
        if path.exists():
            found[key] = str(path.resolve())
        elif key == "data" and text.lower() in NAMED_SOURCES:
            found[key] = text.lower()
    return found


def resolve(
    given: Values, stored: Settings | None = None, given_before: Values | None = None
) -> Settings:
    """Lay `given` over a preset or, for a run that exists, over its `stored` settings."""
    if given.get("from_run") and not stored:
        earlier = Run.open(Path(given["from_run"]))
        # Images are known again only at the same size and range.
        inherited = {
            "image_size": earlier.shape.size,
            "value_range": tuple(earlier.record["data"].get("value_range") or FULL_RANGE),
            "baselines": earlier.usual_baselines,
            "data_rules": DATA_RULES,
            "teacher_side": earlier.settings.teacher_side or TEACHER_SIDES[earlier.settings.preset],
        }
        stored = earlier.settings.model_copy(update=inherited)
        given_before = earlier.given
        if given.get("data", stored.data) != stored.data:  # They name the other data's files.
            given = {"corrections": None} | given
        if is_for_litert(combine(given_before, given)):
            given = {"train.black_padding": True} | given
    every = combine(given_before or {}, given)
    values = _all_values(given, stored, every)
    if values.get("pretrained") == ANY_SOURCE:
        before = stored and stored.pretrained
        values["pretrained"] = before if before in (*SOURCES, FORMER_SOURCE) else SOURCES[0]
    settings = settings_from(values | _teaching(values, given, stored, every))
    if stored and "budget_precision" not in every:
        # The run chose it, and chooses again if its grounds have changed.
        holds = (stored.budget, stored.target) == (settings.budget, settings.target)
        holds = holds and stored.budget_precision in settings.precision
        settings = changed(
            settings, {"budget_precision": stored.budget_precision if holds else None}
        )
    check_names(settings)
    TARGETS[settings.runtime](settings)  # Refuses what it cannot serve.
    return settings


def _all_values(given: Values, stored: Settings | None, every: Values) -> Values:
    preset = every.get("preset") or (stored.preset if stored else _default_preset(every))
    method = every.get("method", "mc-darts")
    kept = stored is not None and (stored.preset, stored.method) == (preset, method)
    was_darts = stored is not None and (stored.preset, stored.space) == (preset, "darts")
    space = every.get("space") or default_space(preset, method, every, was_darts)
    if stored and kept and not given.keys() & {"space", "genotype", "pretrained"}:
        space = stored.space
    elif every.get("genotype") and not every.get("pretrained"):
        space = load_genotype(every["genotype"]).space.name
        if given.get("space", space) != space:
            raise InputError(f"That genotype belongs to --space {space}. Leave out --space.")
    if stored and kept and stored.space == space:
        fixed = {"search.input_sizes": False} if given.get("image_size") else {}
        return combine(values_of(stored), fixed | given) | {"space": space}
    rules = every.get("data_rules", stored.data_rules if stored else DATA_RULES)
    own_images = has_field_recipe(rules) and every.get("data", "cifar10") not in NAMED_SOURCES
    values = preset_values(preset, method, space, own_images) | following(preset, every)
    if (
        stored
        and stored.preset == preset != "paper"
        and bool(stored.pretrained) == (space == "pretrained")
    ):
        # Another method or space is no reason for another recipe.
        recipe = values_of(stored).items()
        values |= {k: v for k, v in recipe if k.startswith(RECIPE_SETTINGS)}
        values |= {k: v for k, v in recipe if k in LENGTHS and stored.space == space}
        values["search.input_sizes"] &= stored.search.input_sizes
    if every.get("cells") and every.get("channels"):
        # A network given in full is built as published ones are, with no stride in the stem.
        values.pop("plan.feature_size", None)
    if stored:
        values |= {"data_rules": stored.data_rules, "value_range": stored.value_range}
    if stored and stored.image_size:
        values["image_size"] = stored.image_size.to_json()
    return values | combine(values, every) | {"space": space}


def _teaching(values: Values, given: Values, stored: Settings | None, every: Values) -> Values:
    """Unlabelled photos imply a teacher. It is frozen, unless the run has been fine-tuning it."""
    teacher, unlabelled = values.get("teacher"), values.get("unlabelled")
    if unlabelled and "teacher" in given and not teacher:
        raise InputError("--unlabelled needs a teacher. To go without, add --unlabelled none.")
    if not (teacher := teacher or (unlabelled and DEFAULT_TEACHER)):
        return {"teacher_side": None}
    is_tuned = stored and (stored.teacher, stored.teacher_side) == (teacher, None)
    is_tuned = is_tuned and not unlabelled and not given.get("teacher_side")
    side = every.get("teacher_side") or TEACHER_SIDES[values["preset"]]
    if stored and stored.preset == values["preset"] and "teacher_side" not in given:
        side = stored.teacher_side or side
    return {"teacher": teacher, "teacher_side": None if is_tuned else side}


def _default_preset(given: Values) -> str:
    if given.get("device") == "cpu" or gpu_problem():
        return "quick"
    from pipeline.training.compute import choose_device  # Imports torch, which takes seconds.

    return "standard" if choose_device("auto").type == "cuda" else "quick"
