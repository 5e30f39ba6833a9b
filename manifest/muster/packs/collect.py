"""Collecting a pack's entries into columns of unchecked values, with their matrices expanded.

Most instances of a library differ in a few keys only, so a column holds each distinct value once. A step's
binary, symbols and arguments vary more than its other keys. They are extracted into columns of their own, and
what is left of the step can then be shared.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, repeat
from typing import Any

from muster.errors import Invalid, Key
from muster.packs import matrices
from muster.packs.forms import STEP_KINDS
from muster.packs.instances import PARTS
from muster.packs.matrices import Axis, Matrix, Template
from muster.packs.values import EXTRACTED
from muster.tables.columns import Column, ColumnBuilder
from muster.tables.table import SYMBOL_KEYS

MAX_FILLED_TEXT = 1 << 30

#: The keys whose values have a column each.
_WHOLE = ("let", "prepare")
#: For each kind of step that has a binary, the names of its optional symbols.
_OPTIONAL_SYMBOLS = {
    name: [key.name for key in SYMBOL_KEYS[kind] if not key.is_required]
    for name, kind in STEP_KINDS.items()
    if kind in SYMBOL_KEYS
}
#: What was extracted from a step: its path under `launch`, its kind, the keys of its symbols, and its `args`.
Extracted = tuple[tuple[int, ...], str, tuple[str, ...], Any]


class Collected:
    """Columns with a row for each instance.

    An instance may have several binaries and symbols. Those of a row are consecutive, and start at its
    `first_binary` and `first_symbol`.
    """

    def __init__(self) -> None:
        self.builders = {
            name: ColumnBuilder() for name in (*PARTS, *_WHOLE, "steps", "extracted", "binaries")
        }
        self.axes: list[ColumnBuilder] = []
        self.names: list[Any] = []
        self.symbols: list[Any] = []
        self.first_binary, self.first_symbol = array("I"), array("I")
        self._first_rows, self._entries = array("I"), array("I")
        self._filled_text = 0

    def entry_of(self, row: int) -> int:
        """The number of the pack's entry that a row comes from."""
        return self._entries[bisect_right(self._first_rows, row) - 1]

    def add_entries(self, numbers: Sequence[int], entries: Sequence[dict[str, Any]]) -> None:
        """Add entries that have no matrix. An error that this raises does not say which entry is at fault."""
        given = set().union(*entries)

        def values(key: str) -> list[Any]:
            return list(map(dict.get, entries, repeat(key))) if key in given else [None] * len(entries)

        steps, extracted, binaries, symbols = zip(*map(_split, values("launch")), strict=True)
        self._first_rows.extend(range(len(self.names), len(self.names) + len(entries)))
        self._entries.extend(numbers)
        binary_count = len(self.builders["binaries"].index)
        self.first_binary.extend(accumulate(map(len, binaries[:-1]), initial=binary_count))
        self.first_symbol.extend(accumulate(map(len, symbols[:-1]), initial=len(self.symbols)))

        written: dict[str, Sequence[Any]] = {"steps": steps, "extracted": extracted}
        written |= {name: values(name) for name in _WHOLE}
        written |= {name: list(zip(*map(values, keys), strict=True)) for name, keys in PARTS.items()}
        written["binaries"] = list(chain.from_iterable(binaries))
        for name, column in written.items():
            self.builders[name].index += self.builders[name].numbers(column, _refuse_placeholders)
        for column, texts in ((self.names, values("name")), (self.symbols, list(chain(*symbols)))):
            if set(map(type, texts)) != {str} or "{" in "".join(texts):
                _refuse_placeholders(texts)
            column += texts

    def add_matrix(self, number: int, entry: Mapping[str, Any], axes: list[Axis]) -> None:
        matrix = Matrix(entry, axes, self._count_text)
        if not matrix.count:
            return
        self._first_rows.append(len(self.names))
        self._entries.append(number)
        steps, extracted, binaries, symbols = _split(entry.get("launch"))
        names, own_symbols = matrix.texts(entry.get("name")), list(map(matrix.texts, symbols))
        self.first_binary.extend(_firsts(len(self.builders["binaries"].index), len(binaries), matrix.count))
        self.first_symbol.extend(_firsts(len(self.symbols), len(symbols), matrix.count))
        written = {name: tuple(map(entry.get, keys)) for name, keys in PARTS.items()}
        whole = {name: entry.get(name) for name in _WHOLE}
        for name, value in (written | whole | {"steps": steps, "extracted": extracted}).items():
            _add(self.builders[name], matrix.filled(value))
        _add(self.builders["binaries"], *map(matrix.filled, binaries))
        self.symbols += chain.from_iterable(zip(*own_symbols, strict=True))
        self.axes += [ColumnBuilder() for _ in axes[len(self.axes) :]]
        self.fill_axes(len(axes))
        for builder, column in zip(self.axes, matrix.constants(), strict=False):
            _add(builder, column)
        self.names += names

    def fill_axes(self, count: int) -> None:
        """Bring the first `count` axes' columns up to the present row, with no variables in the new rows."""
        for builder in self.axes[:count]:
            if lacking := len(self.names) - len(builder.index):
                builder.index += builder.numbers([()]) * lacking

    def _count_text(self, characters: int) -> None:
        self._filled_text += characters
        if self._filled_text > MAX_FILLED_TEXT:
            raise Invalid(
                f"matrices expand past the limit of {MAX_FILLED_TEXT >> 20:,} MiB of text", "matrix"
            )

    def place_of(self, kind: str, number: int) -> tuple[int, tuple[Key, ...]]:
        """For an index into "binaries" or "symbols": its row, and its path in that row's entry."""
        firsts = self.first_binary if kind == "binaries" else self.first_symbol
        row = bisect_right(firsts, number) - 1
        places = [
            ("launch", *place, key)
            for place, step_kind, symbols, _ in self.builders["extracted"].column[row]
            for key in ((step_kind,) if kind == "binaries" else symbols)
        ]
        return row, places[number - firsts[row]]


def _refuse_placeholders(value: Any) -> None:
    """In an entry that has no matrix, every `{var}` is an unknown variable."""
    Template(value, ())


def _firsts(start: int, per_row: int, rows: int) -> Iterable[int]:
    """The index of each row's first item, where all the rows have equally many."""
    return range(start, start + rows * per_row, per_row) if per_row else repeat(start, rows)


def _add(builder: ColumnBuilder, *columns: Column[Any]) -> None:
    """Add the columns' values, row by row."""
    numbers = [Column(builder.numbers(column.values), column.index) for column in columns]
    builder.index += numbers[0] if len(numbers) == 1 else chain.from_iterable(zip(*numbers, strict=True))


def _split(launch: Any) -> tuple[Any, list[Extracted], list[Any], list[Any]]:
    """The steps that are left, what was extracted from each, the binaries and the symbols.

    A step whose keys are not in canonical spelling is left whole. It is read correctly, but is not shared.
    """
    is_list = isinstance(launch, (list, tuple))
    steps = list(launch) if is_list else [launch]
    extracted: list[Extracted] = []
    binaries, symbols = [], []
    for index, step in enumerate(steps):
        if type(step) is not dict or (symbol := step.get("symbol")) is None:
            continue
        if (binary := step.get(kind := "module" if "module" in step else "library")) is None:
            continue
        steps[index] = step = step.copy()
        binaries.append(binary)
        symbols.append(symbol)
        step[kind] = step["symbol"] = EXTRACTED
        keys: tuple[str, ...] = ("symbol",)
        for key in _OPTIONAL_SYMBOLS[kind]:
            # A matrix variable's value may be null, and then the step has no such symbol.
            if type(symbol := step.get(key)) is str and not matrices.is_placeholder(symbol):
                symbols.append(symbol)
                step[key], keys = EXTRACTED, (*keys, key)
        if (args := step.get("args")) is not None:
            step["args"] = ()
        extracted.append(((index,) if is_list else (), kind, keys, args))
    return steps if is_list else steps[0], extracted, binaries, symbols
