"""`--where`: an expression over an instance's facts and its own definitions."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, compress, groupby
from operator import call
from typing import Any

from muster.catalogue.view import View
from muster.errors import Invalid, MusterError, unknown
from muster.model import expressions
from muster.model.expressions import Definitions, Evaluator, Scope
from muster.model.signature import Signature
from muster.tables import lets
from muster.tables.columns import Column, Memo, Rows, rows_where
from muster.tables.table import Table

_Known = tuple[tuple[str, Any], ...]

_OPERANDS = tuple(operand + suffix for operand in ("a", "b", "out") for suffix in ("", "_dtype", "_layout"))


def _of_signature(signature: Signature) -> tuple[Any, ...]:
    operands = (signature.a, signature.b, signature.out)
    texts = [str(part) for o in operands for part in ((o, o.dtype, o.layout) if o else ("", "", ""))]
    return signature.operation.name, str(signature.acc), signature.epilogue, len(signature.ds), *texts


def _of_tiling(tiling: Any) -> tuple[Any, ...]:
    return *(tiling.tile or (0, 0, 0)), tiling.stages or 0


def _of_traits(traits: Any) -> tuple[Any, ...]:
    align = max(size for name, size in traits.align if name != "workspace")
    return traits.split, str(traits.scalars), align, traits.deterministic


#: For each column, the facts that it holds, and what takes them from one of its values.
_FACTS: dict[str, tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]] = {
    **{name: ((name,), lambda value: (value,)) for name in ("name", "pack", "target")},
    "signature": (("op", "acc", "epilogue", "num_ds", *_OPERANDS), _of_signature),
    "tiling": (("tile_m", "tile_n", "tile_k", "stages"), _of_tiling),
    "traits": (("split", "scalars", "align", "deterministic"), _of_traits),
}
_SOURCES = {name: source for source, (names, _) in _FACTS.items() for name in names}
_BUILT_IN = frozenset(_SOURCES)


def check(text: str, view: View) -> None:
    if strangers := expressions.names(text) - _BUILT_IN - {"true", "false"}:
        own = {name for table, _ in view.pieces for names in table.lets.names for name in names}
        for name in sorted(strangers - own):
            advice = f"Give sizes as --{name}." if name in ("m", "n", "k", "batch") else "Text needs quotes."
            raise MusterError(f"--where {text!r}: {unknown('name', name, _BUILT_IN | own)}\n{advice}")


def select(text: str, view: View) -> View:
    """Keep the instances for which `text` holds. One that lacks a matrix variable in it does not match."""
    try:
        for condition in _conditions(text):
            view = view.filtered(partial(_holding, condition))
    except (Invalid, *expressions.EVALUATION_ERRORS) as error:
        raise MusterError(f"--where {text!r}: {error}") from None
    return view


def _conditions(text: str) -> list[str]:
    """The parts of an `and`, each over as few columns as it can be."""

    def sources(condition: str) -> set[str]:
        return {_SOURCES.get(name, name) for name in expressions.names(condition)}

    runs = [list(run) for _, run in groupby(expressions.conjuncts(text), sources)]
    return [text] if len(runs) == 1 else [" and ".join(f"({part})" for part in run) for run in runs]


def _holding(text: str, table: Table, rows: Rows) -> Rows:
    wanted = table.lets.reached(expressions.names(text))
    slots = table.lets.narrowed(wanted)
    sources = [source for source, (names, _) in _FACTS.items() if not wanted.isdisjoint(names)] or ["pack"]
    columns = [
        Column[str](table.names, range(table.count)) if source == "name" else table.column(source)  # type: ignore[arg-type]
        for source in sources
    ]

    def facts(source: str, column: Column[Any]) -> Callable[[int], _Known]:
        names, take = _FACTS[source]
        kept = [name in wanted for name in names]
        return lambda number: tuple(compress(zip(names, take(column.values[number]), strict=True), kept))

    def holds(known: tuple[Any, ...]) -> bool:
        values = dict(chain.from_iterable(known[: len(columns)]))
        formulas = []
        for name, definition in chain.from_iterable(known[len(columns) :]):
            if (value := lets.constant(definition)) is None:
                formulas.append((name, definition))
            else:
                values[name] = value
        kinds = tuple([(name, isinstance(value, str)) for name, value in values.items()])
        try:
            return bool((evaluate := _compiled(text, tuple(formulas), kinds)) and evaluate(values)[0])
        except ZeroDivisionError:
            return False  # `128 % tile_m` on an instance that has no tile.

    readers: list[Callable[[int], Any]] = [
        Memo(facts(*pair)).__getitem__ for pair in zip(sources, columns, strict=True)
    ]
    readers += [slot.values.__getitem__ for slot in slots]
    verdicts = Memo(holds)
    return rows_where(lambda *numbers: verdicts[tuple(map(call, readers, numbers))], [*columns, *slots], rows)


@lru_cache(maxsize=4096)
def _compiled(text: str, formulas: Definitions, kinds: tuple[tuple[str, bool], ...]) -> Evaluator | None:
    """`kinds` says of each name that has a value whether that is text. None if `text` needs others."""
    scope = Scope(formulas, [name for name, is_text in kinds if is_text])
    return scope.compile(text) if scope.mentions(text) <= dict(kinds).keys() else None
