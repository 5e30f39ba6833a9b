"""Dictionary-encoded columns. Loops over all rows use `map` and `zip`, since there may be millions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, count
from typing import Any, Generic, TypeVar

from msgspec import msgpack

from muster.errors import Invalid

T = TypeVar("T")
R = TypeVar("R")
Rows = Sequence[int]

_encode = msgpack.Encoder().encode


class Memo(dict[T, R]):
    """A function's results, each computed when it is first looked up."""

    def __init__(self, function: Callable[[T], R]) -> None:
        self._function = function

    def __missing__(self, key: T) -> R:
        self[key] = result = self._function(key)
        return result


def factorize(keys: Iterable[T]) -> tuple[list[T], list[int]]:
    """The distinct keys, and each key's index among them."""
    numbers: dict[T, int] = defaultdict(count().__next__)
    index = list(map(numbers.__getitem__, keys))
    return list(numbers), index


def at(items: Sequence[T], rows: Rows) -> Iterable[T]:
    return items if rows == range(len(items)) else map(items.__getitem__, rows)


class Column(Generic[T]):
    """Each row's value, as an index into `values`. Every value belongs to some row."""

    def __init__(self, values: Sequence[T], index: Rows) -> None:
        self.values, self.index = values, index

    def __getitem__(self, row: int) -> T:
        return self.values[self.index[row]]

    def __iter__(self) -> Iterator[T]:
        return map(self.values.__getitem__, self.index)

    def merged(self) -> "Column[T]":
        """The same column, with equal values made one."""
        values, numbers = factorize(self.values)
        if len(values) == len(numbers):
            return self
        return Column(values, list(map(numbers.__getitem__, self.index)))

    def take(self, rows: Rows) -> "Column[T]":
        numbers, index = factorize(at(self.index, rows))
        return Column([self.values[number] for number in numbers], index)


def rows_where(test: Callable[..., bool], columns: Sequence[Column[Any]], rows: Rows) -> Rows:
    """The rows that pass a test. It is given a row's index in each column, once for each combination."""
    varying = [place for place, column in enumerate(columns) if len(column.values) > 1]
    if not varying:
        return rows if test(*[0] * len(columns)) else []
    if len(varying) > 1:
        keys = zip(*(at(column.index, rows) for column in columns), strict=True)
        return list(compress(rows, map(Memo[Rows, bool](lambda key: test(*key)).__getitem__, keys)))
    before, after = [0] * varying[0], [0] * (len(columns) - varying[0] - 1)
    passed = Memo[int, bool](lambda number: test(*before, number, *after))
    return list(compress(rows, map(passed.__getitem__, at(columns[varying[0]].index, rows))))


class BadRow(Exception):
    """A row's values are invalid."""

    def __init__(self, row: int, error: Invalid) -> None:
        self.row, self.error = row, error


def combine(function: Callable[..., R], *columns: Column[Any]) -> Column[R]:
    """Apply a function once to each distinct combination of the columns' values. Raises BadRow."""
    varying = [place for place, column in enumerate(columns) if len(column.values) != 1] or [0]
    if len(varying) == 1:
        keys: Iterable[Rows] = zip(range(len(columns[varying[0]].values)))
        index = columns[varying[0]].index
    else:
        keys, index = factorize(zip(*(columns[place].index for place in varying), strict=True))
    arguments = [column.values[0] if column.values else None for column in columns]
    results: list[R] = []
    try:
        for key in keys:
            for place, number in zip(varying, key, strict=True):
                arguments[place] = columns[place].values[number]
            results.append(function(*arguments))
    except Invalid as error:
        raise BadRow(index.index(len(results)), error) from None
    return Column(results, index)


class ColumnBuilder:
    """Builds a column from a document's values.

    Values are compared by their MessagePack bytes, because lists cannot be hashed, and because Python takes
    1, 1.0 and True as equal.
    """

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._values: list[Any] = []
        self.index: list[int] = []
        self.column = Column(self._values, self.index)

    def numbers(self, values: Sequence[Any], check: Callable[[Any], object] = id) -> list[int]:
        """Each value's index. `check` is called on every new value that may hold a `{var}`."""
        try:
            keys: Sequence[object] = list(map(_encode, values))
        except (TypeError, ValueError, OverflowError, RecursionError):  # A plugin's objects are not shared.
            keys = [object() for _ in values]
        numbers = self._numbers
        with suppress(KeyError):
            return list(map(numbers.__getitem__, keys))
        for key, value in zip(keys, values, strict=True):
            if key not in numbers:
                if not isinstance(key, bytes) or b"{" in key:
                    check(value)
                numbers[key] = len(self._values)
                self._values.append(value)
        return list(map(numbers.__getitem__, keys))
