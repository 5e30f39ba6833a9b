"""`--where`: an expression over an instance's keys, its matrix variables and its `let` names."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, groupby
from operator import call
from typing import Any

from muster.catalogue.view import View
from muster.errors import Invalid, MusterError, unknown
from muster.model import expressions
from muster.model.dtypes import Operand
from muster.model.expressions import Definitions, Evaluator, Scope
from muster.model.outputs import Reduction
from muster.model.quantization import PARTS, Quantization
from muster.model.signature import DETAILS, Signature
from muster.tables import lets
from muster.tables.columns import Column, Memo, Rows, rows_where
from muster.tables.table import Table

#: Variables' names, each with its value or its definition.
_Pairs = tuple[tuple[str, Any], ...]

_OPERANDS = tuple(operand + suffix for operand in ("a", "b", "out") for suffix in ("", "_dtype", "_layout"))
_QUANTIZED = tuple(f"{part}_{factor}" for factor in "ab" for part in (*PARTS, "block"))
_WORDS = ("groups", "gate", "reduction")
#: Each of these says whether an instance has that key.
_FLAGS = (*(key for key in DETAILS if key not in _WORDS), "buffers")


def _of_signature(signature: Signature) -> tuple[Any, ...]:
    operands = (signature.a, signature.b, signature.out)
    texts = [str(part) for o in operands for part in ((o, o.dtype, o.layout) if o else ("", "", ""))]
    for factor in "ab":
        own = dict(signature.quantized).get(factor, Quantization())
        parts = (getattr(own, part) for part in PARTS)
        texts += [str(part.dtype if isinstance(part, Operand) else part or "") for part in parts]
        texts.append("x".join(map(str, own.block)) if own.matrices else "")
    layout = signature.groups.layout if signature.groups else ""
    texts += map(str, (layout, signature.gate or "", signature.reduction or Reduction.sum))
    flags = (bool(getattr(signature, key)) for key in _FLAGS)
    return signature.operation.name, str(signature.acc), signature.epilogue, len(signature.ds), *texts, *flags


def _of_tiling(tiling: Any) -> tuple[Any, ...]:
    return *(tiling.tile or (0, 0, 0)), tiling.stages or 0


def _of_traits(traits: Any) -> tuple[Any, ...]:
    align = max(size for name, size in traits.align if name != "workspace")
    return traits.split, str(traits.scalars), align, traits.deterministic


#: For each column: the variables that it gives, and a function from one of its values to theirs.
_VARIABLES: dict[str, tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]] = {
    **{name: ((name,), lambda value: (value,)) for name in ("name", "pack", "target")},
    "signature": (
        ("op", "acc", "epilogue", "num_ds", *_OPERANDS, *_QUANTIZED, *_WORDS, *_FLAGS),
        _of_signature,
    ),
    "tiling": (("tile_m", "tile_n", "tile_k", "stages"), _of_tiling),
    "traits": (("split", "scalars", "align", "deterministic"), _of_traits),
}
_SOURCES = {name: source for source, (names, _) in _VARIABLES.items() for name in names}
_BUILT_IN = frozenset(_SOURCES)


def _own_names(view: View) -> set[str]:
    return {name for table, _ in view.tables for names in table.lets.names for name in names}


def check(text: str, view: View) -> None:
    if other_names := expressions.names(text) - _BUILT_IN - {"true", "false"}:
        own = _own_names(view)
        for name in sorted(other_names - own):
            advice = f"Give sizes as --{name}." if name in ("m", "n", "k", "batch") else "Text needs quotes."
            raise MusterError(f"--where {text!r}: {unknown('name', name, _BUILT_IN | own)}\n{advice}")


def select(text: str, view: View) -> View:
    """Keep the instances for which `text` holds. One that lacks a matrix variable in it does not match."""
    hidden = _own_names(view) & {*_QUANTIZED, *_WORDS, *_FLAGS}
    try:
        for condition in _conditions(text):
            view = view.filtered(partial(_holding, condition, hidden))
    except (Invalid, *expressions.EVALUATION_ERRORS) as error:
        raise MusterError(f"--where {text!r}: {error}") from None
    return view


def _conditions(text: str) -> list[str]:
    """Split an `and` wherever the columns that it reads change, so that each part has few combinations."""

    def sources(condition: str) -> set[str]:
        return {_SOURCES.get(name, name) for name in expressions.names(condition)}

    runs = [list(run) for _, run in groupby(expressions.conjuncts(text), sources)]
    return [text] if len(runs) == 1 else [" and ".join(f"({part})" for part in run) for run in runs]


def _holding(text: str, hidden: set[str], table: Table, rows: Rows) -> Rows:
    """The rows for which a condition holds. It is evaluated once for each combination of what it reads.

    The `hidden` names mean only the packs' own variables, and not the optional keys that they also spell.
    """
    wanted = table.lets.reached(expressions.names(text))
    slots, wanted = table.lets.narrowed(wanted), wanted - hidden
    sources = [source for source, (names, _) in _VARIABLES.items() if not wanted.isdisjoint(names)] or [
        "pack"
    ]
    columns = [
        Column[str](table.names, range(table.count)) if source == "name" else table.column(source)  # type: ignore[arg-type]
        for source in sources
    ]

    def wanted_variables(source: str, column: Column[Any], index: int) -> _Pairs:
        names, take = _VARIABLES[source]
        return tuple(
            pair for pair in zip(names, take(column.values[index]), strict=True) if pair[0] in wanted
        )

    def holds(read: tuple[_Pairs, ...]) -> bool:
        """`read` has the variables from each column, and then the definitions from each slot."""
        values = dict(chain.from_iterable(read[: len(columns)]))
        formulas = []
        for name, definition in chain.from_iterable(read[len(columns) :]):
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
        Memo[int, _Pairs](partial(wanted_variables, source, column)).__getitem__
        for source, column in zip(sources, columns, strict=True)
    ]
    readers += [slot.values.__getitem__ for slot in slots]
    results = Memo(holds)
    return rows_where(lambda *indexes: results[tuple(map(call, readers, indexes))], [*columns, *slots], rows)


@lru_cache(maxsize=4096)
def _compiled(text: str, formulas: Definitions, kinds: tuple[tuple[str, bool], ...]) -> Evaluator | None:
    """`kinds` lists the variables, each with whether it is text. None if `text` needs any other variable."""
    scope = Scope(formulas, [name for name, is_text in kinds if is_text])
    return scope.compile(text) if scope.mentions(text) <= dict(kinds).keys() else None
