"""A genotype says which operation is on each edge.

This module also parses those that users give.
"""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.space import CellSpace, Edge
from profiling.errors import InputError

CELL_SPACES = {space.name: space for space in (DARTS, EDGE)}
"""A genotype's file does not name its space, so no two spaces may keep the same number of edges."""
MAX_FILE_BYTES = 100_000
KEYS = ("normal", "normal_concat", "reduce", "reduce_concat")


@dataclass(frozen=True)
class Genotype:
    """A genotype lists the edges of the normal cell and of the reduction cell, node by node."""

    space: CellSpace
    normal: tuple[Edge, ...]
    reduce: tuple[Edge, ...]

    def nodes(self, reduction: bool) -> list[tuple[Edge, ...]]:
        edges = iter(self.reduce if reduction else self.normal)
        return [tuple(islice(edges, count)) for count in self.space.edges_per_node]

    def to_json(self) -> dict[str, Any]:
        return {
            "normal": [list(edge) for edge in self.normal],
            "normal_concat": list(self.space.concat),
            "reduce": [list(edge) for edge in self.reduce],
            "reduce_concat": list(self.space.concat),
        }


def typical(space: CellSpace) -> Genotype:
    """Return a genotype of middling cost, which sizes a network before its cells are known."""
    return Genotype(space, space.typical_normal, space.typical_reduce)


def published() -> dict[str, dict[str, Any]]:
    """Return the published genotypes by name, with their sources and parameter counts."""
    entries = json.loads(files("pipeline.networks.cells").joinpath("published.json").read_bytes())
    return {entry["name"]: entry for entry in entries}


def load_genotype(name_or_path: str) -> Genotype:
    known = published()
    if name_or_path.lower() in (names := {name.lower(): name for name in known}):
        return from_json(known[names[name_or_path.lower()]])
    path = Path(name_or_path)
    if not path.is_file():
        raise InputError(
            f"The genotype {name_or_path} is neither a file nor one of: {', '.join(known)}."
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for a genotype: over {MAX_FILE_BYTES:,} bytes.")
    try:
        return from_json(_parse(path.read_text(encoding="utf-8-sig").strip()))
    except (SyntaxError, ValueError, TypeError, RecursionError, InputError) as error:
        raise InputError(
            f"{path} is not a genotype: {error} "
            "(give a genotype.json, or the text Genotype(normal=[...], ...))."
        ) from error


def _parse(text: str) -> Any:
    if text.startswith(("{", "[")):
        return json.loads(text)
    # A line pasted from a search's log has a time stamp or a name before the genotype.
    if text.count("Genotype(") != 1:
        raise ValueError(f"it holds {text.count('Genotype(')} genotypes, and needs exactly one.")
    call = ast.parse(text[text.index("Genotype(") :], mode="eval").body
    if not isinstance(call, ast.Call):
        raise ValueError("there is more after the closing bracket.")
    given = dict(zip(KEYS, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}
    return {key: _literal(value) for key, value in given.items()}


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="range"), args=bounds):
            return range(*map(ast.literal_eval, bounds))[:100]
        case ast.Call():
            raise ValueError("it may hold only lists, names in quotes and numbers.")
    return ast.literal_eval(node)


def from_json(value: Any) -> Genotype:
    if not isinstance(value, Mapping) or not all(isinstance(value.get(k), Sequence) for k in KEYS):
        raise InputError(f"A genotype needs the lists {', '.join(KEYS)}.")
    by_edges = {sum(space.edges_per_node): space for space in CELL_SPACES.values()}
    space = by_edges.get(len(value["normal"]))
    if space is None or len(value["reduce"]) != len(value["normal"]):
        counts = " or ".join(f"{count} ({space.name})" for count, space in by_edges.items())
        raise InputError(f"Both cells need {counts} edges.")
    for key in ("normal_concat", "reduce_concat"):
        if tuple(value[key]) != space.concat:
            raise InputError(f"{key} must be {list(space.concat)}.")
    return Genotype(space, _cell(space, value["normal"]), _cell(space, value["reduce"]))


def _cell(space: CellSpace, edges: Sequence[Any]) -> tuple[Edge, ...]:
    nodes = [node for node, count in enumerate(space.edges_per_node) for _ in range(count)]
    for node, edge in zip(nodes, edges, strict=True):
        match edge:
            case [str(name), int(source)] if not isinstance(source, bool):
                if name not in space.operations:
                    raise InputError(f"{name!r} is not one of {', '.join(space.operations)}.")
                if not 0 <= source < space.inputs + node:
                    raise InputError(f"Node {space.inputs + node} cannot read state {source}.")
            case _:
                raise InputError(f"An edge must be an operation and a state's index, not {edge!r}.")
    return tuple((name, source) for name, source in edges)
