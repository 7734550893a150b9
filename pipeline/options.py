"""From what a user gives (flags, a TOML file, `--set`) to checked `Settings`."""

import difflib
import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pipeline.data.named import NAMED_SOURCES
from pipeline.presets import Values, default_space, preset_values
from pipeline.quantities import parse_bytes, parse_count, parse_milliseconds
from pipeline.settings import Settings
from pipeline.space.genotype import load_genotype
from profiling.cuda_driver import gpu_problem
from profiling.errors import InputError

_SECTIONS: dict[str, Any] = {f.name: f.type for f in fields(Settings) if is_dataclass(f.type)}
TYPES: dict[str, Any] = {
    **{f.name: f.type for f in fields(Settings) if f.name not in _SECTIONS},
    **{f"{name}.{f.name}": f.type for name, kind in _SECTIONS.items() for f in fields(kind)},
}
_PARSERS: dict[str, Callable[[str], float]] = {
    "max_size": parse_bytes,
    "max_latency": parse_milliseconds,
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Values:
    flat: Values = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def values_of(settings: Settings) -> Values:
    return flatten(asdict(settings))


def read_config(path: Path) -> Values:
    """Paths in the file are relative to the file."""
    try:
        values = checked(flatten(tomllib.loads(path.read_text(encoding="utf-8-sig"))), path.parent)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    return values


def checked(given: Mapping[str, Any], folder: Path | None = None) -> Values:
    """Give each value its setting's type. With `folder`, make paths absolute from there."""
    values: Values = {}
    for typed_key, value in given.items():
        key = typed_key.strip().lower().replace("-", "_")
        if key not in TYPES:
            same_ending = [name for name in TYPES if name.endswith(f".{key}")]
            nearest = same_ending or difflib.get_close_matches(key, TYPES, n=1)
            hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "See docs/usage.md."
            hint = "Give --out on the command line." if key == "out" else hint
            raise InputError(f"There is no setting {typed_key!r}. {hint}")
        try:
            values[key] = _convert(value, TYPES[key], key)
        except ValueError as error:
            raise InputError(f"{key} must be {error}, not {value!r}.") from error
    return values | (_absolute_paths(values, folder) if folder else {})


def _absolute_paths(values: Values, folder: Path) -> Values:
    """A run is resumed from any folder, so it stores where its files are."""
    found: Values = {}
    for key in ("data", "genotype", "target"):
        if not (text := values.get(key)) or (key == "data" and text in NAMED_SOURCES):
            continue
        path = (folder / Path(text).expanduser()).absolute()
        if path.exists():
            found[key] = str(path.resolve())
        elif key == "data" and text.lower() in NAMED_SOURCES:
            found[key] = text.lower()
    return found


def _convert(value: Any, kind: Any, key: str) -> Any:
    """Raises a ValueError that says what was wanted."""
    text = str(value).strip()
    if get_origin(kind) in (Union, UnionType):
        if text.lower() in ("none", "auto"):
            return None
        return _convert(value, next(k for k in get_args(kind) if k is not NoneType), key)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else text.replace(",", " ").split()
        named = [str(item).lower() for item in items if str(item).lower() != "none"]
        return tuple(dict.fromkeys(_convert(item, get_args(kind)[0], key) for item in named))
    if get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in get_args(kind)}
        return _choose(text, choices, f"one of {', '.join(choices)}")
    if kind is bool:
        return _choose(text, _BOOLEANS, "true or false")
    if key in _PARSERS or kind is int:
        return _PARSERS.get(key, parse_count)(text)
    if kind is float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError("a number such as 0.5")
        return number
    if not isinstance(value, str | Path):
        raise ValueError("text")
    return text.lower() if key == "device" else str(value)


def _choose(text: str, choices: Mapping[str, Any], wanted: str) -> Any:
    if text.lower() not in choices:
        raise ValueError(wanted)
    return choices[text.lower()]


def settings_from(values: Values) -> Settings:
    def section(prefix: str) -> Values:
        return {
            k.rpartition(".")[2]: v for k, v in values.items() if k.rpartition(".")[0] == prefix
        }

    return Settings(
        **section(""), **{name: kind(**section(name)) for name, kind in _SECTIONS.items()}
    )


def combine(earlier: Values, later: Values) -> Values:
    """A length, in steps or in epochs, replaces all that was said of the length before."""
    cleared: Values = {}
    for section in ("search", "train"):
        if later.keys() & {f"{section}.steps", f"{section}.epochs"}:
            cleared |= {
                f"{section}.steps": None,
                f"{section}.epochs": None,
                f"{section}.min_steps": 0,
            }
    return earlier | cleared | later


def resolve(
    given: Values, stored: Settings | None = None, given_before: Values | None = None
) -> Settings:
    """Lay `given` over a preset or, for a run that exists, over its `stored` settings."""
    every = combine(given_before or {}, given)
    preset = every.get("preset") or (stored.preset if stored else _default_preset(every))
    method = every.get("method", "mc-darts")
    kept = stored is not None and (stored.preset, stored.method) == (preset, method)
    space = every.get("space") or default_space(preset, method)
    if stored and kept and "space" not in given and "genotype" not in given:
        space = stored.space
    elif every.get("genotype"):
        space = load_genotype(every["genotype"]).space.name
        if given.get("space", space) != space:
            raise InputError(f"That genotype belongs to --space {space}. Leave out --space.")
    if stored and kept and stored.space == space:
        return settings_from(combine(values_of(stored), given))
    values = preset_values(preset, method, space)
    if every.get("cells") and every.get("channels"):
        # A network given in full is built as published ones are, with no stride in the stem.
        values.pop("plan.feature_size", None)
    return settings_from(combine(values, every) | {"space": space})


def _default_preset(given: Values) -> str:
    if given.get("device") == "cpu" or gpu_problem():
        return "quick"
    from pipeline.training.compute import choose_device  # Imports torch, which takes seconds.

    return "standard" if choose_device("auto").type == "cuda" else "quick"
