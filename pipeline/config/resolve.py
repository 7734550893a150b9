"""The one function that makes a spec. It reads no file, and knows nothing of a run's history."""

from pipeline.config.crops import in_fractions
from pipeline.config.facts import Facts
from pipeline.config.kinds import ANY_SOURCE, DEFAULT_TEACHER, FALLBACK_SOURCE, SOURCES
from pipeline.config.options import combine, override, spec_from, values_of
from pipeline.config.presets import (
    TEACHER_SIDES,
    THUMBNAIL_SIDE,
    for_few_labels,
    for_many_images,
    limits_pixels,
    preset_values,
)
from pipeline.config.schema import (
    MICRO,
    PARTIAL_CHANNELS,
    UNCONSTRAINED,
    Proportions,
    Spec,
    StemSettings,
    Values,
)
from pipeline.config.tasks import TASK_SETTINGS, flag_of, with_task
from profiling.errors import InputError

DEFINING = {"space", "pretrained", "other_sources", "teacher"}
"""The settings that decide which kind of model a run makes."""
ONLY_FOR_CELLS = (
    *("space", "genotype", "cells", "channels", "search.cells", "search.channels"),
    *("search.convolution_share", "train.drop_path", "train.auxiliary_weight"),
    *(f"plan.{name}" for name in Proportions.model_fields),
)
"""Giving one of these asks for a network of cells, since none changes a pretrained network."""
MOST_PHOTOS_TAUGHT = {"quick": 3000, "standard": 100_000}
"""The most labelled photos for which a run has a teacher by default. With more labels a teacher
adds less, and on a CPU it takes longer than the training."""
FEW_EPOCHS = 5
"""Thumbnails that train for fewer epochs than this are not augmented for a camera."""


def resolve(options: Values, facts: Facts) -> Spec:
    """Lay the options over the preset and over the defaults that follow from the facts."""
    preset, method = options.get("preset", facts.default_preset), options.get("method", "mc-darts")
    task = options.get("task") or facts.task
    options, of_the_task = with_task(task, preset, options, _asking_for_cells(options))
    if _is_pretrained_by_default(preset, options, facts):
        options = options | {"pretrained": ANY_SOURCE}
    space = _space(preset, method, options, facts)
    found = {
        "preset": preset,
        "task": task,
        "runtime": MICRO if options.get("board") else Spec.model_fields["runtime"].default,
        "image_size": facts.image_size,
        "search.input_sizes": not options.get("image_size"),
        "plan.pads_after": facts.pads_with_black,
        "train.black_padding": facts.pads_with_black,
        "train.class_weights": facts.has_a_rare_class and preset in ("quick", "standard"),
        "budget_precision": facts.budget_precision,
        **{f"augment.{name}": False for name in facts.harmful_augmentations},
    }
    if options.get("cells") and options.get("channels"):
        # A network that is given in full is built as published ones are, with no strided stem.
        found["plan.feature_size"] = StemSettings().feature_size
    found |= for_few_labels(preset, space, options, facts.training_images)
    chosen = {
        "space": space,
        **_backbones(options, facts, task),
        **_teacher(preset, options, facts),
    }
    chosen["crop"] = in_fractions(options.get("crop"), facts.frame_size)

    def spec_with(field: bool, **more: int) -> Spec:
        defaults = (
            preset_values(preset, method, space, options, field)
            | more
            | found
            | of_the_task
            | facts.batch_sizes
        )
        may_flip = field and options.get("augment.flip", True)
        defaults["augment.flip_vertical"] = may_flip and facts.has_no_top
        given = {k: v for k, v in options.items() if v is not None or k not in found}
        return spec_from(defaults | override(defaults | facts.kept_defaults, given) | chosen)

    is_for_a_camera = facts.own_images or space == "pretrained"
    spec = spec_with(field=is_for_a_camera and preset in ("quick", "standard"))
    if not (facts.own_images and _sees_each_image_seldom(spec, facts)):
        return spec
    side = facts.image_side
    return spec_with(field=side > THUMBNAIL_SIDE, **for_many_images(preset, space, side))


def keep_defaults(
    stored: Spec, options: Values, facts: Facts, new: Values, new_facts: Facts
) -> Facts:
    """Record in `new_facts` each stored setting that its options no longer resolve to.

    The run keeps those values, so that a changed default cannot replace its model. It gives one up
    only if a `new` option changes that same default. The choices that define the run's work are
    settled first, because the other defaults depend on them.
    """
    own, earlier = values_of(stored), Values()
    if not stored.pretrained and resolve(options, facts.updated(kept_defaults={})).pretrained:
        earlier["pretrained"] = None
    kept = dict(earlier)
    for names in (DEFINING, own.keys() - DEFINING):
        before = values_of(resolve(options, facts.updated(kept_defaults=earlier)))
        after = values_of(resolve(combine(options, new), new_facts.updated(kept_defaults=kept)))
        changed = {key: own[key] for key in sorted(names) if own[key] != before[key]}
        earlier |= changed
        kept |= {k: own[k] for k in changed if k not in new and before[k] == after[k]}
    return new_facts.updated(kept_defaults=kept)


def asks_for_cells(options: Values) -> bool:
    return bool(_asking_for_cells(options))


def _asking_for_cells(options: Values) -> list[str]:
    if "pretrained" in options:
        return [] if options["pretrained"] else ["--pretrained none"]
    is_of_the_paper = (method := options.get("method")) in (*UNCONSTRAINED, *PARTIAL_CHANNELS)
    named = [flag_of(name) for name in ONLY_FOR_CELLS if options.get(name)]
    return [f"--method {method}"] * is_of_the_paper + named


def _is_pretrained_by_default(preset: str, options: Values, facts: Facts) -> bool:
    is_open = "pretrained" not in options and not asks_for_cells(options)
    has_kept_cells = facts.kept_defaults.get("pretrained", ANY_SOURCE) is None
    return is_open and not has_kept_cells and facts.own_images and preset in ("quick", "standard")


def _space(preset: str, method: str, options: Values, facts: Facts) -> str:
    """Choose the search space.

    `darts` is about one point more accurate at equal size, and `edge` about ten at equal latency.
    """
    if options.get("genotype") and not options.get("pretrained"):
        if options.get("space", own := str(facts.genotype_space)) != own:
            raise InputError(f"That genotype belongs to --space {own}. Leave out --space.")
        return own
    in_a_hurry = preset == "quick" or (preset == "standard" and limits_pixels(options))
    of_cells = "edge" if in_a_hurry and method in ("mc-darts", "random") else "darts"
    default = facts.kept_defaults.get("space", of_cells)
    return str(options.get("space") or ("pretrained" if options.get("pretrained") else default))


def _backbones(options: Values, facts: Facts, task: str | None) -> Values:
    """The backbones that `--pretrained` stands for when it has no name after it.

    The later SOURCES need fewer MACs for each weight. They are tried only under a limit on MACs,
    latency or RAM, because otherwise they lead in a short trial and then finish behind.
    """
    if options.get("pretrained") != ANY_SOURCE:
        return {}
    kept, failed = facts.kept_defaults, facts.failed_downloads
    # If no backbone can be downloaded, take the first. Fetching it then raises the error.
    last_resort = SOURCES[0] if FALLBACK_SOURCE in failed else FALLBACK_SOURCE
    first, *others = [name for name in SOURCES if name not in failed] or [last_resort]
    has_trials = options.get("method") != "random" and options.get("search.outlines") != 1
    own = TASK_SETTINGS.get(task or "")
    are_of_use = limits_pixels(options) or (own and own.tries_every_backbone)
    others = kept.get("other_sources", others if has_trials and are_of_use else [])
    first = kept.get("pretrained") or first
    return {"pretrained": first, "other_sources": options.get("other_sources", others)}


def _teacher(preset: str, options: Values, facts: Facts) -> Values:
    """Unlabelled photos imply a teacher. So do the default backbones, on few enough photos."""
    kept, gains = facts.kept_defaults, facts.training_images <= MOST_PHOTOS_TAUGHT.get(preset, -1)
    is_wanted = options.get("pretrained") == ANY_SOURCE and facts.own_images and gains
    is_wanted = kept.get("teacher", is_wanted and DEFAULT_TEACHER not in facts.failed_downloads)
    default = DEFAULT_TEACHER if is_wanted or options.get("unlabelled") else None
    if not (teacher := options.get("teacher", default)) and options.get("unlabelled"):
        raise InputError("--unlabelled needs a teacher. To go without one, add --unlabelled none.")
    side = options.get("teacher_side") or kept.get("teacher_side") or TEACHER_SIDES[preset]
    # A teacher that the user asks for is used in full. A default one has to earn its weight.
    weight = 1.0 if "teacher" in options else kept.get("teacher_weight")
    weight = options.get("teacher_weight", weight)
    return {
        "teacher": teacher,
        "teacher_side": teacher and side,
        "teacher_weight": teacher and weight,
    }


def _sees_each_image_seldom(spec: Spec, facts: Facts) -> bool:
    if spec.preset in ("smoke", "paper") or not facts.image_side:
        return False
    seen = spec.train.total_steps(facts.training_images) * spec.train.batch_size
    return seen < FEW_EPOCHS * facts.training_images
