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
#: Gives those of a table's rows that are to be kept, in their order.
Filter = Callable[[Table, Rows], Rows]


class View(Sequence[Instance]):
    """Rows of tables. Every access makes a new Instance, which `finish` completes."""

    def __init__(
        self,
        pieces: Iterable[tuple[Table, Rows]],
        finish: Callable[[Instance], Instance] = lambda instance: instance,
    ) -> None:
        self.pieces = [(table, rows) for table, rows in pieces if len(rows)]
        self._finish = finish
        self._starts = list(accumulate((len(rows) for _, rows in self.pieces), initial=0))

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
        for table, rows in self.pieces:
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
        piece = bisect_right(self._starts, position) - 1
        table, rows = self.pieces[piece]
        return table, rows[position - self._starts[piece]]

    def filtered(self, keep: Filter) -> "View":
        return View(((table, keep(table, rows)) for table, rows in self.pieces), self._finish)

    def examples(self, *columns: str) -> "View":
        """In each table, the first instance with each combination of some columns' values."""

        def firsts(table: Table, rows: Rows) -> Rows:
            keys = zip(*(at(table.column(name).index, rows[::-1]) for name in columns), strict=True)
            return sorted(dict(zip(keys, rows[::-1], strict=True)).values())

        return self.filtered(firsts)

    def values(self, name: str, function: Callable[[Any], T]) -> Iterator[T]:
        """A function of each instance's value in a column, computed once for each distinct value."""
        for table, rows in self.pieces:
            column = table.column(name)
            yield from Column(list(map(function, column.values)), column.index).take(rows)

    def names(self) -> Iterator[str]:
        for table, rows in self.pieces:
            yield from table.names.take(rows)

    def called(self, name: str) -> "View":
        """The instances called `name`, or `pack/name`."""
        return self.filtered(lambda table, rows: [row for row in table.called(name) if row in rows])

    def only(self, name: str) -> Instance:
        if not (found := self.called(name)):
            raise MusterError(unknown("instance", name, self._near(name)))
        if len(found) > 1:
            raise MusterError(
                f"{name!r} is ambiguous; write " + " or ".join(f"{i.pack}/{i.name}" for i in found)
            )
        return found[0]

    def _near(self, name: str) -> set[str]:
        """A few names to suggest from: the first, and those that sort beside this one."""
        near = set(self[:300].names())
        for table, rows in self.pieces:
            near.update(table.names[row] for row in table.names.beside(name, 50) if row in rows)
        return near
