"""Some instances of a Manifest, which are made when they are asked for and not kept."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, TypeVar, overload

from muster.errors import MusterError, unknown
from muster.model.instance import Instance
from muster.tables.columns import Column, Rows, at
from muster.tables.table import ListTable, Table

T = TypeVar("T")
#: Takes a table and some of its rows, and gives those that are to be kept, in the same order.
Filter = Callable[[Table, Rows], Rows]


class View(Sequence[Instance]):
    """Rows of tables. Every access makes a new Instance, which `finish` completes."""

    def __init__(
        self,
        tables: Iterable[tuple[Table, Rows]],
        finish: Callable[[Instance], Instance] = lambda instance: instance,
    ) -> None:
        self.tables = [(table, rows) for table, rows in tables if len(rows)]
        self._finish = finish
        self._starts = list(accumulate((len(rows) for _, rows in self.tables), initial=0))

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> "View":
        """A Manifest or a View is taken as it is, and no Instance is made."""
        if isinstance(view := getattr(instances, "_view", instances), View):
            return view
        table = ListTable(list(instances))
        return cls([(table, range(table.count))])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Instance]:
        for table, rows in self.tables:
            yield from map(self._finish, map(table.instance, rows))

    @overload
    def __getitem__(self, position: int) -> Instance: ...
    @overload
    def __getitem__(self, position: slice) -> "View": ...
    def __getitem__(self, position: int | slice) -> "Instance | View":
        if isinstance(position, slice):
            runs = groupby(map(self._row, range(len(self))[position]), lambda pair: pair[0])
            return View(((table, [row for _, row in run]) for table, run in runs), self._finish)
        table, row = self._row(position)
        return self._finish(table.instance(row))

    def _row(self, position: int) -> tuple[Table, int]:
        position = range(len(self))[position]
        number = bisect_right(self._starts, position) - 1
        table, rows = self.tables[number]
        return table, rows[position - self._starts[number]]

    def filtered(self, keep: Filter) -> "View":
        return View(((table, keep(table, rows)) for table, rows in self.tables), self._finish)

    def first_of_each(self, *columns: str) -> "View":
        """In each table, the first instance with each combination of some columns' values."""

        def firsts(table: Table, rows: Rows) -> Rows:
            keys = zip(*(at(table.column(name).index, rows[::-1]) for name in columns), strict=True)
            return sorted(dict(zip(keys, rows[::-1], strict=True)).values())

        return self.filtered(firsts)

    def values(self, name: str, function: Callable[[Any], T]) -> Iterator[T]:
        """A function of each instance's value in a column, computed once for each distinct value."""
        for table, rows in self.tables:
            column = table.column(name)
            yield from Column(list(map(function, column.values)), column.index).take(rows)

    def names(self) -> Iterator[str]:
        for table, rows in self.tables:
            yield from table.names.take(rows)

    def with_name(self, name: str) -> "View":
        """The instances called `name`, or `pack/name`."""
        return self.filtered(lambda table, rows: [row for row in table.with_name(name) if row in rows])

    def get(self, name: str) -> Instance:
        """The one instance of a name. Raises MusterError if there is none, or if there are several."""
        if not (found := self.with_name(name)):
            raise MusterError(unknown("instance", name, self.near(name)))
        if len(found) > 1:
            raise MusterError(
                f"{name!r} is ambiguous; write " + " or ".join(f"{i.pack}/{i.name}" for i in found)
            )
        return found[0]

    def near(self, name: str) -> set[str]:
        """A few names to suggest from: the first, and those that sort beside this one."""
        near = set(self[:300].names())
        for table, rows in self.tables:
            near.update(table.names[row] for row in table.names.beside(name, 50) if row in rows)
        return near
