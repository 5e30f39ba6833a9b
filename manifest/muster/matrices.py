"""Expanding a pack entry's `matrix` into one entry for each combination."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from muster import fields
from muster.documents import MAX_DEPTH
from muster.errors import Invalid, under, unknown
from muster.expressions import Definitions, Scope

MAX_COMBINATIONS = 2_000_000

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


def expand(entry: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Definitions]]:
    """Yield the entry with `{var}` filled in, and its definitions, for each combination that is kept."""
    with under("matrix"):
        axes = _axes(entry.get("matrix") or {})
    body = {key: value for key, value in entry.items() if key not in ("matrix", "let", "exclude")}
    with under("name"):
        _filled(body.get("name"), {name: "" for axis in axes for name in axis[0]})
    _varies(entry, 0)  # Refuses deep nesting before anything recurses into it.
    varying = [key for key, value in body.items() if _varies(value, 0)]
    for combination in itertools.product(*axes):
        variables = {name: value for group in combination for name, value in group.items()}
        with under("let"):
            lets = fields.named(fields.expression)(_filled(entry.get("let"), variables) or {})
            if clash := sorted(lets.keys() & variables.keys()):
                raise Invalid(f"{clash[0]!r} is also a matrix variable", clash[0])
        constants = {name: repr(v) for name, v in variables.items() if isinstance(v, str | int | float)}
        definitions = tuple((constants | lets).items())
        with under("exclude"):
            if _is_excluded(_filled(entry.get("exclude"), variables), Scope(definitions)):
                continue
        filled = dict(body)
        for key in varying:
            with under(key):
                filled[key] = _filled(body[key], variables)
        yield filled, definitions


def _is_excluded(conditions: Any, scope: Scope) -> bool:
    """The first condition that holds decides, so it may guard those after it."""
    return any(scope.evaluate(text, {}) for text in fields.each(fields.expression)(conditions or []))


def _axes(matrix: Any) -> list[list[dict[str, Any]]]:
    axes: list[list[dict[str, Any]]] = []
    seen: set[str] = set()
    for name, values in fields.named(fields.each(lambda value: value))(matrix).items():
        with under(name):
            axis = [fields.named(lambda v: v)(v) if isinstance(v, Mapping) else {name: v} for v in values]
            if not axis:
                raise Invalid("a matrix variable needs at least one value")
            for index, group in enumerate(axis):
                if group.keys() != axis[0].keys():
                    raise Invalid(f"every value must set the same variables: {', '.join(axis[0])}", index)
            if clash := sorted(seen & axis[0].keys()):
                raise Invalid(f"the variable {clash[0]!r} is set twice")
        seen |= axis[0].keys()
        axes.append(axis)
    if (count := math.prod(map(len, axes))) > MAX_COMBINATIONS:
        raise Invalid(f"{count:,} combinations are past the limit of {MAX_COMBINATIONS:,}")
    return axes


def _bare_placeholder(value: Mapping[Any, Any]) -> str | None:
    """YAML reads an unquoted `{var}` as a mapping of one key to nothing."""
    return str(next(iter(value))) if list(value.values()) == [None] else None


def _varies(value: Any, depth: int) -> bool:
    if depth > MAX_DEPTH:
        raise Invalid(f"nesting is past the limit of {MAX_DEPTH} levels")
    if isinstance(value, str):
        return "{" in value
    if isinstance(value, Mapping):
        return any([_varies(item, depth + 1) for item in value.values()]) or bool(_bare_placeholder(value))  # noqa: C419
    return isinstance(value, list | tuple) and any([_varies(item, depth + 1) for item in value])  # noqa: C419


def _filled(value: Any, variables: Mapping[str, Any]) -> Any:
    def lookup(name: str) -> Any:
        if name not in variables:
            raise Invalid(unknown("matrix variable", name, variables))
        return variables[name]

    if isinstance(value, str):
        if whole := _PLACEHOLDER.fullmatch(value):
            return lookup(whole[1])
        return _PLACEHOLDER.sub(lambda found: str(lookup(found[1])), value)
    if isinstance(value, Mapping):
        if (name := _bare_placeholder(value)) and name in variables:
            return variables[name]
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, variables) for item in value]
    return value
