"""The retraining stage: the searched network and each baseline, from scratch and alike."""

from functools import partial

from pipeline.console import say, warn
from pipeline.run_folder import SEARCHED, read_json
from pipeline.search.planner import NothingFitsError
from pipeline.settings import STOCK
from pipeline.space.cost import Budget, Cost
from pipeline.stages.context import Context
from pipeline.stages.models import Description, build_model, describe_stock, propose_rival
from pipeline.stages.search import found_network
from pipeline.stages.verify import verified
from pipeline.training import checkpoint
from pipeline.training.baselines import count_macs, count_params
from pipeline.training.loop import run_steps
from pipeline.training.retrain import Retraining
from profiling.errors import RunError
from profiling.files import write_json

WEIGHTS_FILE = "weights.safetensors"


def retrain(context: Context) -> None:
    run = context.run
    with run.stage("retrain"):
        models = [
            name for name in (SEARCHED, *run.settings.baselines) if _retrain_one(context, name)
        ]
        if models != run.models:
            run.record["models"] = models
            run.reopen_after("retrain")


def _retrain_one(context: Context, name: str) -> bool:
    """False for a matched baseline that cannot be made small enough."""
    run, settings = context.run, context.settings
    folder, task = run.model_folder(name), f"retrain/{name}"
    inputs = context.inputs("seed", "train", "augment")
    del inputs["train.stock_baselines_up_to"]
    if name == SEARCHED:
        inputs["network"] = found_network(context)
    elif name in STOCK:
        inputs["trained"] = settings.train.trains_stock(name)
    else:
        inputs["scaling"] = context.inputs("plan.feature_size", "plan.stem_stride")
        inputs["scaling"] |= context.pricing_inputs() | _rival_budget(context).limits
    trained = inputs.get("trained", True)
    if not trained:
        inputs = {"trained": False}
    outputs = [folder / "network.json", folder / "metrics.json", *[folder / WEIGHTS_FILE] * trained]
    if run.is_done(task, inputs, outputs, keep=folder):
        return True

    with run.task(task, inputs):
        # A rival's shape may rest on a timing, so a resumed run keeps the one that it began with.
        if not (folder / "network.json").exists():
            try:
                write_json(
                    folder / "network.json", inputs.get("network") or _baseline(context, name)
                )
            except NothingFitsError:
                warn(f"{name} is left out: even its smallest is over the budget.")
                return False
        _train(context, name, read_json(folder / "network.json"), trained)
    checkpoint.discard(folder)
    context.compute.release()
    return True


def _train(context: Context, name: str, description: Description, trained: bool) -> None:
    settings, dataset, compute = context.settings, context.dataset, context.compute
    folder = context.run.model_folder(name)
    compute.seed(settings.seed)
    model = build_model(description, dataset)
    cost = Cost(count_params(model), count_macs(model, dataset.shape))
    if name not in STOCK and settings.budget.usage(cost) > 1:
        raise RunError(
            f"{name} was built with {cost.params:,} parameters and {cost.macs:,} MACs, which is "
            f"over the budget of {settings.budget}. It was not trained."
        )
    training = None
    if trained:
        trainer = Retraining(
            model, dataset, settings.train, settings.augment, compute, settings.seed
        )
        run_steps(trainer, f"Training {name}", folder, compute, context.run.save)
        checkpoint.save_tensors(folder / WEIGHTS_FILE, trainer.best)
        training = trainer.metrics()
        say(f"{name}: {training['val_accuracy']:.1%} on the validation split.")
    write_json(
        folder / "metrics.json", {"params": cost.params, "macs": cost.macs, "training": training}
    )


def _rival_budget(context: Context) -> Budget:
    """The run's budget or, where it has none, the searched model's size."""
    if context.settings.budget.limits:
        return context.settings.budget
    return Budget(read_json(context.run.folder / "search" / "plan.json")["expected"]["params"])


def _baseline(context: Context, name: str) -> Description:
    if name in STOCK:
        return describe_stock(name)
    propose = partial(propose_rival, name, context.settings, context.dataset.shape)
    return verified(propose, _rival_budget(context), context.settings, context.dataset)[0]
