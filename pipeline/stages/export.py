"""The export stage: an ONNX file for each model and precision, each scored, and the bundle."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from exporters.bundle import write_bundle
from exporters.onnx_file import export_model, peak_activation_bytes
from exporters.precisions import write_fp16, write_int8
from pipeline.console import say
from pipeline.run_folder import SEARCHED, read_json
from pipeline.settings import STOCK
from pipeline.stages.context import Context
from pipeline.stages.models import build_model, sample_images, untrained_model
from pipeline.stages.retrain import WEIGHTS_FILE
from pipeline.stages.verify import card_of
from pipeline.training.checkpoint import load_tensors
from pipeline.training.retrain import Model
from profiling.card import MODEL_FILES
from profiling.errors import InputError, RunError
from profiling.files import sha256, write_json
from profiling.runtimes import predict


def export(context: Context) -> None:
    run, settings = context.run, context.settings
    with run.stage("export"):
        for name in run.models:
            folder = run.model_folder(name)
            metrics = read_json(folder / "metrics.json")
            trained = metrics["training"] is not None
            precisions = settings.precision
            if not trained and not settings.profile.untrained_precisions:
                precisions = precisions[:1]
            if trained and not (folder / WEIGHTS_FILE).exists():
                raise InputError(
                    f"{folder / WEIGHTS_FILE} is missing. Run `pipeline retrain` again."
                )
            inputs = {"precision": precisions, "weights": trained and sha256(folder / WEIGHTS_FILE)}
            outputs = [folder / MODEL_FILES[precision] for precision in precisions]
            if run.is_done(f"export/{name}", inputs, outputs) and "files" in metrics:
                continue
            with run.task(f"export/{name}", inputs):
                say(f"Exporting {name}.")
                metrics["files"] = _export_one(context, name, trained, precisions)
                write_json(folder / "metrics.json", metrics)
        files: dict[str, Path] = {
            p: run.model_folder(SEARCHED) / MODEL_FILES[p] for p in settings.precision
        }
        write_bundle(run.folder / "bundle", card_of(context.dataset), files, settings.max_size)


def _export_one(
    context: Context, name: str, trained: bool, precisions: tuple[str, ...]
) -> dict[str, Any]:
    dataset, settings, folder = context.dataset, context.settings, context.run.model_folder(name)
    source = folder / MODEL_FILES["fp32"]
    export_model(_load(context, folder, trained), card_of(dataset), source, sample_images(dataset))
    files = {}
    for precision in precisions:
        path = folder / MODEL_FILES[precision]
        held = precision == settings.smallest_precision and name not in STOCK
        limit = settings.max_size if held else None
        entry: dict[str, Any] = {}
        if precision == "fp16":
            write_fp16(source, path)
        elif precision == "int8":
            images = dataset.train.images, dataset.val.images, dataset.val.labels
            result = write_int8(source, path, *images, max_bytes=limit, remedies=trained)
            entry = asdict(result) if trained else {}
        size = path.stat().st_size
        if name == SEARCHED and limit and size > limit:
            raise RunError(f"{path} has {size:,} bytes, which is over the budget of {limit:,}.")
        entry |= {"sha256": sha256(path), "file_bytes": size, "accuracy": None}
        entry["peak_activation_bytes"] = peak_activation_bytes(path)
        if trained:
            guesses = predict(path, dataset.test.images).argmax(axis=1)
            entry["accuracy"] = float((guesses == dataset.test.labels).mean())
            pairs = Counter(zip(dataset.test.labels.tolist(), guesses.tolist(), strict=True))
            if name == SEARCHED:
                entry["confusion"] = sorted([*pair, count] for pair, count in pairs.items())
        files[precision] = entry
    return files


def _load(context: Context, folder: Path, trained: bool) -> Model:
    description = read_json(folder / "network.json")
    if not trained:
        return untrained_model(description, context.dataset)
    model = build_model(description, context.dataset)
    try:
        load_tensors(folder / WEIGHTS_FILE, model.state_dict())
    except ValueError as error:
        raise InputError(
            f"{folder / WEIGHTS_FILE} is damaged ({error}). Put back a copy, or delete it and "
            "run `pipeline retrain` again."
        ) from error
    return model.eval()
