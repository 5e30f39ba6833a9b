"""Gathering a pack's entries into columns of their values as they are written, with matrices expanded."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, islice, repeat
from typing import Any

from msgspec import Struct

from muster.errors import Invalid, Key
from muster.packs import matrices
from muster.packs.forms import STEP_KINDS
from muster.packs.instances import PARTS
from muster.packs.matrices import Axis, Matrix, Template
from muster.packs.values import TAKEN
from muster.tables.columns import Column, Pool
from muster.tables.table import SYMBOL_KEYS

MAX_FILLED_TEXT = 1 << 30

#: For each kind of step that has a binary, the names of its optional symbols.
_OPTIONAL_SYMBOLS = {
    name: [key.name for key in SYMBOL_KEYS[kind] if not key.is_required]
    for name, kind in STEP_KINDS.items()
    if kind in SYMBOL_KEYS
}
#: What is taken out of a step: its place under `launch`, its kind, the keys of its symbols, and its `args`.
Taken = tuple[tuple[int, ...], str, tuple[str, ...], Any]


class Batch(Struct):
    """For each of some entries: its value's number in each pool (for "binaries", several), and its texts."""

    numbers: dict[str, list[Any]]
    names: list[Any]
    symbols: Sequence[list[Any]]


class Gathered:
    """A row for each instance. A row's binaries and symbols follow one another, from its first."""

    def __init__(self) -> None:
        self.pools = {name: Pool() for name in (*PARTS, "let", "steps", "taken", "binaries")}
        self.axes: list[Pool] = []
        self.names: list[Any] = []
        self.symbols: list[Any] = []
        self.first_binary, self.first_symbol = array("I"), array("I")
        self._first_rows, self._entries = array("I"), array("I")
        self._filled_text = 0

    def entry_of(self, row: int) -> int:
        return self._entries[bisect_right(self._first_rows, row) - 1]

    def batch(self, entries: Sequence[dict[str, Any]]) -> Batch:
        """Number the values of entries that have no matrix. An error here does not know its place."""
        given = set().union(*entries)

        def values(key: str) -> list[Any]:
            return list(map(dict.get, entries, repeat(key))) if key in given else [None] * len(entries)

        steps, taken, binaries, symbols = zip(*map(_split, values("launch")), strict=True)
        written: dict[str, Sequence[Any]] = {"let": values("let"), "steps": steps, "taken": taken}
        written |= {name: list(zip(*map(values, keys), strict=True)) for name, keys in PARTS.items()}
        written["binaries"] = list(chain.from_iterable(binaries))
        numbers: dict[str, list[Any]] = {
            name: self.pools[name].numbers(column, _refuse_placeholders) for name, column in written.items()
        }
        flat = iter(numbers["binaries"])
        numbers["binaries"] = list(map(tuple, map(islice, repeat(flat), map(len, binaries))))
        return Batch(numbers, values("name"), symbols)

    def add_batch(self, entries: Sequence[int], batch: Batch) -> None:
        symbols = list(chain.from_iterable(batch.symbols))
        for texts in (batch.names, symbols):
            if set(map(type, texts)) != {str} or "{" in "".join(texts):
                _refuse_placeholders(texts)
        self._first_rows.extend(range(len(self.names), len(self.names) + len(entries)))
        self._entries.extend(entries)
        for firsts, known, own in (
            (self.first_binary, self.pools["binaries"].index, batch.numbers["binaries"]),
            (self.first_symbol, self.symbols, batch.symbols),
        ):
            firsts.extend(accumulate(map(len, own[:-1]), initial=len(known)))
        for name, numbers in batch.numbers.items():
            self.pools[name].index += chain.from_iterable(numbers) if name == "binaries" else numbers
        self.names += batch.names
        self.symbols += symbols

    def add_matrix(self, number: int, entry: Mapping[str, Any], axes: list[Axis]) -> None:
        matrix = Matrix(entry, axes, self._spend)
        if not matrix.count:
            return
        self._first_rows.append(len(self.names))
        self._entries.append(number)
        steps, taken, binaries, symbols = _split(entry.get("launch"))
        names, own_symbols = matrix.texts(entry.get("name")), list(map(matrix.texts, symbols))
        self.first_binary.extend(_firsts(len(self.pools["binaries"].index), binaries, matrix.count))
        self.first_symbol.extend(_firsts(len(self.symbols), symbols, matrix.count))
        written = {name: tuple(map(entry.get, keys)) for name, keys in PARTS.items()}
        for name, value in (written | {"let": entry.get("let"), "steps": steps, "taken": taken}).items():
            _add(self.pools[name], matrix.filled(value))
        _add(self.pools["binaries"], *map(matrix.filled, binaries))
        self.symbols += chain.from_iterable(zip(*own_symbols, strict=True))
        self.axes += [Pool() for _ in axes[len(self.axes) :]]
        self.fill_axes(len(axes))
        for pool, column in zip(self.axes, matrix.constants(), strict=False):
            _add(pool, column)
        self.names += names

    def fill_axes(self, count: int) -> None:
        """Say that the rows which lack one of the first `count` axes have no variables in it."""
        for pool in self.axes[:count]:
            if lacking := len(self.names) - len(pool.index):
                pool.index += pool.numbers([()]) * lacking

    def _spend(self, characters: int) -> None:
        self._filled_text += characters
        if self._filled_text > MAX_FILLED_TEXT:
            raise Invalid(
                f"matrices expand past the limit of {MAX_FILLED_TEXT >> 20:,} MiB of text", "matrix"
            )

    def place_of(self, kind: str, number: int) -> tuple[int, tuple[Key, ...]]:
        """The row and the keys of one of the "binaries" or "symbols"."""
        firsts = self.first_binary if kind == "binaries" else self.first_symbol
        row = bisect_right(firsts, number) - 1
        places = [
            ("launch", *place, key)
            for place, step_kind, symbols, _ in self.pools["taken"].column[row]
            for key in ((step_kind,) if kind == "binaries" else symbols)
        ]
        return row, places[number - firsts[row]]


def _refuse_placeholders(value: Any) -> None:
    Template(value, ())


def _firsts(known: int, each_row: Sequence[Any], count: int) -> Iterable[int]:
    return range(known, known + count * len(each_row), len(each_row)) if each_row else repeat(known, count)


def _add(pool: Pool, *columns: Column[Any]) -> None:
    """Add the columns' values, row by row."""
    numbers = [Column(pool.numbers(column.values), column.index) for column in columns]
    pool.index += numbers[0] if len(numbers) == 1 else chain.from_iterable(zip(*numbers, strict=True))


def _split(launch: Any) -> tuple[Any, list[Taken], list[Any], list[Any]]:
    """Take out of the steps what few instances share, and leave holes. An unusual step stays whole."""
    is_list = isinstance(launch, (list, tuple))
    steps = list(launch) if is_list else [launch]
    taken: list[Taken] = []
    binaries, symbols = [], []
    for index, step in enumerate(steps):
        if type(step) is not dict or (symbol := step.get("symbol")) is None:
            continue
        if (binary := step.get(kind := "module" if "module" in step else "library")) is None:
            continue
        steps[index] = step = step.copy()
        binaries.append(binary)
        symbols.append(symbol)
        step[kind] = step["symbol"] = TAKEN
        keys: tuple[str, ...] = ("symbol",)
        for key in _OPTIONAL_SYMBOLS[kind]:
            # A lone placeholder may stand for nothing.
            if type(symbol := step.get(key)) is str and not matrices.is_placeholder(symbol):
                symbols.append(symbol)
                step[key], keys = TAKEN, (*keys, key)
        if (args := step.get("args")) is not None:
            step["args"] = ()
        taken.append(((index,) if is_list else (), kind, keys, args))
    return steps if is_list else steps[0], taken, binaries, symbols
