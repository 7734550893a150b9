"""The retraining stage: the searched network and each baseline, alike."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.budget import Budget, Cost
from pipeline.config.schema import SEARCHED
from pipeline.console import info, warn
from pipeline.networks.candidate import Candidate
from pipeline.networks.family import Family
from pipeline.networks.model import Model, count_macs, count_params, pad_with_black
from pipeline.runs.catalogue import BASELINES, SPACE_BASELINES, is_scaled
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted
from pipeline.runs.warm_start import carry_weights, shortened
from pipeline.search.macro import MacroArchitecture, with_macro
from pipeline.stages.search import found_network
from pipeline.stages.teacher import training_set
from pipeline.stages.trainers import retraining, starting_model, train, unsearched
from pipeline.stages.trials import copy_trial_checkpoint, discard_trials
from pipeline.store import inputs
from pipeline.store.folder import METRICS_FILE, NETWORK_FILE, WEIGHTS_FILE, read_json
from pipeline.store.jobs import Job
from pipeline.targets.fitting import NothingFitsError
from pipeline.training import checkpoint
from profiling.errors import RunError
from profiling.files import sha256, write_bytes, write_json

LoadTeacher = Callable[[], Model | None]


@dataclass(frozen=True)
class _ModelChoice:
    name: str
    origin: inputs.Inputs
    """What `choose` depends on."""
    choose: Callable[[], Candidate]
    trained: bool = True
    macro: MacroArchitecture | None = None


def retrain(context: Context, after_searched: Callable[[], None] = lambda: None) -> None:
    run = context.run
    with run.stage("retrain"):
        teacher, models = _teacher(context), []
        for name in (SEARCHED, *run.settings.baselines):
            try:
                _retrain_one(context, _choice_of(context, name), teacher)
                models.append(name)
            except NothingFitsError:
                warn(f"{name} is left out: even its smallest is over the budget.")
            if name == SEARCHED and run.settings.baselines:
                after_searched()
        discard_trials(context)
        context.require_same_data()
        if models != run.models:
            run.record["models"] = models
            run.reopen_after("retrain")


def _teacher(context: Context) -> LoadTeacher:
    if context.settings.frozen_teacher or not context.settings.teacher:
        return lambda: None
    from pipeline.stages.fine_tuned_teacher import taught  # timm is slow to import.

    return taught(context)


def _choice_of(context: Context, name: str) -> _ModelChoice:
    settings, budget = context.settings, _budget_to_match(context)

    def scaled(family: Family[Candidate]) -> Candidate:
        return fitted(family, context.spec.limited_to(budget), context.target, context.dataset)[0]

    if family := BASELINES.get(name):
        trained = family.is_trained(settings.train)
        if family.scales:
            scaling = inputs.Scaling(budget, settings.plan, context.pricing)
            return _ModelChoice(name, scaling, lambda: scaled(family), trained)
        return _ModelChoice(
            name, inputs.OneSize(trained), lambda: family.smallest(context.spec), trained
        )
    own = SPACE_BASELINES.get(name)
    if own and own.scales:
        origin = inputs.Starting(budget, context.decoding)
        return _ModelChoice(name, origin, lambda: scaled(unsearched(context)))
    network, macro = found_network(context.run)
    if own:
        macro = macro and replace(macro, drops_a_stride=False)
        network = context.within(macro).space.whole()
    found = inputs.Found(network, settings.pretrained, macro)
    return _ModelChoice(name, found, lambda: network, not own, macro)


def _budget_to_match(context: Context) -> Budget:
    """The run's budget or, where it has none, the searched model's size."""
    if context.settings.budget.limits:
        return context.settings.budget
    return Budget(read_json(context.run.folder / "search" / "plan.json")["expected"]["params"])


def _retrain_one(context: Context, choice: _ModelChoice, teacher: LoadTeacher) -> None:
    folder = context.run.model_folder(choice.name)
    needs, outputs = choice.origin, [folder / NETWORK_FILE, folder / METRICS_FILE]
    if choice.trained:
        needs = context.training(needs)
        outputs.append(folder / WEIGHTS_FILE)
    name = f"retrain/{choice.name}"
    task = Job(context.run, name, needs, outputs, folder, spared=outputs[:2], digest=_before_export)

    def make() -> None:
        _make(context.within(choice.macro), choice, teacher)
        context.compute.release()

    task.ensure(make)
    checkpoint.discard(folder)


def _before_export(path: Path) -> str:
    """Export adds its own figures to metrics.json."""
    with suppress(ValueError, TypeError):
        if METRICS_FILE in path.name:
            own = dict(json.loads(path.read_bytes()), files=None)
            return hashlib.sha256(json.dumps(own).encode()).hexdigest()
    return sha256(path)


def _make(context: Context, choice: _ModelChoice, teacher: LoadTeacher) -> None:
    run, folder = context.run, context.run.model_folder(choice.name)
    # A rival's shape may rest on a timing, so a resumed run keeps the one that it began with.
    if not (folder / NETWORK_FILE).exists():
        write_json(folder / NETWORK_FILE, with_macro(choice.choose().to_json(), choice.macro))
    network = run.network(choice.name)
    cost, training = context.spec.cost(network), None
    if (
        choice.trained
        and choice.name != SEARCHED
        and (network, choice.macro) == (run.network(SEARCHED), run.macro(SEARCHED))
        and not run.setup.carried
    ):
        info(f"{choice.name} is the searched network itself, so it needs no training of its own.")
        write_bytes(folder / WEIGHTS_FILE, (run.model_folder(SEARCHED) / WEIGHTS_FILE).read_bytes())
        training = read_json(run.model_folder(SEARCHED) / METRICS_FILE)["training"]
    elif choice.trained:
        training = _train(context, choice.name, network, teacher())
    metrics = {"params": cost.params, "macs": cost.macs, "training": training}
    write_json(folder / METRICS_FILE, metrics | {"predicted_ms": run.predicted_ms(choice.name)})


def _train(
    context: Context, name: str, network: Candidate, teacher: Model | None
) -> dict[str, Any]:
    run, folder, recipe = context.run, context.run.model_folder(name), None
    model = starting_model(context, network)
    built = Cost(count_params(model), count_macs(model, context.dataset.shape))
    if is_scaled(name) and not run.settings.budget.fits(built):
        raise RunError(
            f"{name} was built with {built.params:,} parameters and {built.macs:,} MACs, which is "
            f"over the budget of {run.settings.budget}. It was not trained."
        )
    if name == SEARCHED and run.setup.carried:
        carry_weights(run, model)
        if run.settings.train.black_padding:
            pad_with_black(model)
        recipe = shortened(run, len(context.dataset.train), training_set(context).training_images)
    elif not teacher:
        copy_trial_checkpoint(context, network, folder)
    return train(retraining(context, model, network, recipe, teacher), name, folder, run.save)
