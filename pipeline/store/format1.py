"""All that is particular to runs of format 1, but for how they read their data.

Nothing is rewritten until the run is saved.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.config.schema import FIELDS, Settings, Values, bounds
from profiling.card import MODEL_FILES

FORMAT = 2
"""That they are migrated to."""


def migrated(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    if record["format"] == 1:
        side, tasks = record["data"]["image_size"], record["tasks"].items()
        record = record | {
            "format": FORMAT,
            "settings": _within_bounds(record["settings"]),
            "given": _within_bounds(record["given"]),
            "data": record["data"] | {"image_height": side, "image_width": side},
            "tasks": {name: migrated_task(task, record["settings"]) for name, task in tasks},
        }
    for name in record["models"]:
        # Its tasks have no hashes, even once it is migrated. Those of exports are in metrics.json.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (task := record["tasks"][f"export/{name}"])["done"] and "outputs" not in task:
                files = json.loads((folder / "models" / name / "metrics.json").read_bytes())[
                    "files"
                ]
                task["outputs"] = {
                    f"models/{name}/{MODEL_FILES[k]}": files[k]["sha256"] for k in files
                }
    return record


def has_field_recipe(data_rules: int) -> bool:
    """It had no recipe for a user's own images, and its runs and sweeps stay without one."""
    return data_rules > 1


def as_first_named(settings: Settings) -> Settings | None:
    """`standard` searched `darts` under any budget, and a default folder's name holds the space."""
    was_darts = (settings.preset, settings.space) == ("standard", "edge")
    return settings.model_copy(update={"space": "darts"}) if was_darts else None


def migrated_task(entry: dict[str, Any], settings: Values) -> dict[str, Any]:
    """A task's record, from run.json or from beside work that was set aside."""
    if "format" in entry:
        return entry
    inputs = _within_bounds(entry["inputs"])
    if scaling := inputs.pop("scaling", None):
        limits = {
            k: scaling[k] for k in ("params", "macs", "file_bytes", "latency_ms") if k in scaling
        }
        inputs |= _within_bounds(scaling) | {"budget": limits}
        inputs["plan.pooled_stem"] = settings["plan.pooled_stem"]
    if inputs.get("profile.threads") is False:
        inputs["profile.threads"] = None
    if "files" in inputs:
        inputs["files"] = inputs["files"]["sha256"]
    return entry | {"format": FORMAT, "inputs": inputs}


def _within_bounds(values: Values) -> Values:
    """Format 1 had no upper bounds. A run that ended with a number past one never came near it."""

    def held(key: str, value: Any) -> Any:
        limits = bounds(key) if key in FIELDS and value else None
        return min(value, limits[1]) if limits else value

    return {key: held(key, value) for key, value in values.items()}
