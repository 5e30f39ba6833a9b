"""`--where`: an expression over an instance's facts and its own definitions."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import compress
from typing import Any

from muster import expressions
from muster.errors import Invalid, MusterError, unknown
from muster.expressions import Definitions, Evaluator, Scope
from muster.instance import Signature, Tiling, Traits
from muster.subset import Subset
from muster.tables import lets
from muster.tables.columns import Column, Memo, Rows, at
from muster.tables.table import Table

_OPERANDS = tuple(operand + suffix for operand in ("a", "b", "out") for suffix in ("", "_dtype", "_layout"))


def _of_signature(signature: Signature) -> tuple[Any, ...]:
    operands = (signature.a, signature.b, signature.out)
    texts = [str(part) for o in operands for part in ((o, o.dtype, o.layout) if o else ("", "", ""))]
    return signature.operation.name, str(signature.acc), signature.epilogue, len(signature.ds), *texts


def _of_tiling(tiling: Tiling) -> tuple[Any, ...]:
    return *(tiling.tile or (0, 0, 0)), tiling.stages or 0


def _of_traits(traits: Traits) -> tuple[Any, ...]:
    align = max(size for name, size in traits.align if name != "workspace")
    return traits.split, str(traits.scalars), align, traits.deterministic


#: For each column, the facts that it holds, and what takes them from one of its values.
_FACTS: dict[str, tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]] = {
    **{name: ((name,), lambda value: (value,)) for name in ("name", "pack", "target")},
    "signature": (("op", "acc", "epilogue", "num_ds", *_OPERANDS), _of_signature),
    "tiling": (("tile_m", "tile_n", "tile_k", "stages"), _of_tiling),
    "traits": (("split", "scalars", "align", "deterministic"), _of_traits),
}
_BUILT_IN = frozenset(name for names, _ in _FACTS.values() for name in names)


def check(text: str, subset: Subset) -> None:
    if strangers := expressions.names(text) - _BUILT_IN - {"true", "false"}:
        own = {name for table, _ in subset.pieces for names in table.lets.names for name in names}
        for name in sorted(strangers - own):
            cause = unknown("name", name, _BUILT_IN | own)
            raise MusterError(f"--where {text!r}: {cause} Text needs quotes.")


def select(text: str, subset: Subset) -> Subset:
    """Keep the instances for which `text` holds. One that lacks a matrix variable in it does not match."""
    try:
        for condition in expressions.conjuncts(text):
            subset = subset.filtered(partial(_holding, condition))
    except (Invalid, *expressions.EVALUATION_ERRORS) as error:
        raise MusterError(f"--where {text!r}: {error}") from None
    return subset


def _holding(text: str, table: Table, rows: Rows) -> Rows:
    wanted = lets.reached(expressions.names(text), table.lets.reads)
    slots = table.lets.narrowed(wanted)
    sources = [source for source, (names, _) in _FACTS.items() if not wanted.isdisjoint(names)] or ["pack"]
    columns = [
        Column[str](table.names, range(table.count)) if source == "name" else table.column(source)  # type: ignore[arg-type]
        for source in sources
    ]

    def holds(numbers: tuple[int, ...]) -> bool:
        values: dict[str, Any] = {}
        for source, column, number in zip(sources, columns, numbers, strict=False):
            values.update(zip(_FACTS[source][0], _FACTS[source][1](column.values[number]), strict=True))
        formulas = []
        for slot, number in zip(slots, numbers[len(columns) :], strict=True):
            for name, definition in slot.values[number]:
                if (value := lets.constant(definition)) is None:
                    formulas.append((name, definition))
                else:
                    values[name] = value
        kinds = tuple([(name, isinstance(values[name], str)) for name in wanted if name in values])
        try:
            return bool((evaluate := _compiled(text, tuple(formulas), kinds)) and evaluate(values)[0])
        except ZeroDivisionError:
            return False  # `128 % tile_m` on an instance that has no tile.

    indexes = [column.index for column in (*columns, *slots)]
    varying = [n for n, column in enumerate((*columns, *slots)) if len(column.values) > 1]
    if len(varying) == 1:  # Plain numbers are looked up much faster than tuples.
        before, after = (0,) * varying[0], (0,) * (len(indexes) - varying[0] - 1)
        alone = Memo[int, bool](lambda number: holds((*before, number, *after)))
        return list(compress(rows, map(alone.__getitem__, at(indexes[varying[0]], rows))))
    if not varying:
        return rows if holds((0,) * len(indexes)) else []
    keys = zip(*(at(index, rows) for index in indexes), strict=True)
    return list(compress(rows, map(Memo(holds).__getitem__, keys)))


@lru_cache(maxsize=4096)
def _compiled(text: str, formulas: Definitions, kinds: tuple[tuple[str, bool], ...]) -> Evaluator | None:
    """`kinds` says of each name that has a value whether that is text. None if `text` needs others."""
    scope = Scope(formulas, [name for name, is_text in kinds if is_text])
    return scope.compile(text) if scope.mentions(text) <= dict(kinds).keys() else None
