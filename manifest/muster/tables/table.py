"""A table: the instances of one pack, or those that a plugin made in Python, as columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import asdict, replace

from muster.model.instance import Instance, InstanceStep, Step
from muster.model.keys import Form, keys_of
from muster.model.steps import Argument, Binary, CallStep, KernelStep, LibraryStep
from muster.tables.columns import Column, Memo, Rows, factorize
from muster.tables.groups import GROUPS, group_of
from muster.tables.lets import Lets
from muster.tables.texts import Texts

#: Rows share their steps, but each has its own binaries and symbols. This marks their places in a step.
HOLE = ""
#: The arguments of each step that has holes, or None where they are in the shared step itself.
Arguments = tuple[tuple[Argument, ...] | None, ...]
#: The columns that have a value for each row.
COLUMNS = ("target", "signature", "prepare", "steps", "arguments", *GROUPS)
#: For each kind of step that has a binary, the keys that name functions in it. Only `symbol` is required.
SYMBOL_KEYS = {
    kind: [key for key in keys_of(kind) if key.form is Form.symbol] for kind in (KernelStep, LibraryStep)
}


class Table(ABC):
    """The `instance` steps of a table's instances are not linked to their callees."""

    count: int

    @property
    @abstractmethod
    def names(self) -> Texts: ...

    @property
    @abstractmethod
    def lets(self) -> Lets: ...

    @property
    @abstractmethod
    def rows_to_link(self) -> Rows:
        """A sample of the rows that have `instance` steps. If these can be linked, so can all the others."""

    @abstractmethod
    def column(self, name: str) -> Column[Any]:
        """One of COLUMNS, or "pack"."""

    @abstractmethod
    def instance(self, row: int) -> Instance: ...

    def with_name(self, name: str) -> list[int]:
        """The rows called `name`, or `pack/name`."""
        rows, packs = set(self.names.find(name)), self.column("pack")
        for pack in packs.values:
            if name.startswith(f"{pack}/"):
                rows.update(row for row in self.names.find(name[len(pack) + 1 :]) if packs[row] == pack)
        return sorted(rows)


class PackTable(Table):
    """A pack's instances. `parts` may load each part from the cache when it is first looked up."""

    def __init__(
        self, parts: Mapping[str, Any], plugin: str = "", file: str = "", stamp: bytes = b""
    ) -> None:
        self.parts, self.plugin, self.file = parts, plugin, file
        #: A hash of all that the table was made from.
        self.stamp = stamp
        self.pack: str = parts["summary"][0]
        self.count = parts["summary"][1]
        self._packs = Column([self.pack], bytes(self.count))

    @property
    def names(self) -> Texts:
        names: Texts = self.parts["names"]
        return names

    @property
    def lets(self) -> Lets:
        lets: Lets = self.parts["lets"]
        return lets

    @property
    def rows_to_link(self) -> Rows:
        rows: Rows = self.parts["summary"][2]
        return rows

    def column(self, name: str) -> Column[Any]:
        column: Column[Any] = self._packs if name == "pack" else self.parts[name]
        return column

    @cached_property
    def _columns(self) -> list[tuple[Sequence[Any], Rows]]:
        return [(column.values, column.index) for column in map(self.column, COLUMNS)]

    def instance(self, row: int) -> Instance:
        own = [values[index[row]] for values, index in self._columns]
        target, signature, prepare, steps, arguments, *groups = own
        grouped: dict[str, Any] = {}
        for group in groups:
            grouped |= asdict(group)
        return Instance(
            name=self.names[row],
            target=target,
            signature=signature,
            **grouped,
            prepare=prepare,
            launch=self._filled(row, steps, arguments) if arguments else steps,
            let=self.lets[row],
            pack=self.pack,
            plugin=self.plugin,
            file=self.file,
        )

    def _filled(self, row: int, steps: tuple[Step, ...], arguments: Arguments) -> tuple[Step, ...]:
        binaries: Column[Binary] = self.parts["binaries"]
        symbols: Texts = self.parts["symbols"]
        first_binary, symbol = self.parts["first_binary"][row], self.parts["first_symbol"][row]
        filled, done = [], 0
        for step in steps:
            if isinstance(step, KernelStep | LibraryStep) and step.binary == HOLE:
                own: dict[str, Any] = {"binary": binaries[first_binary + done]}
                for key in SYMBOL_KEYS[type(step)]:
                    if getattr(step, key.field) == HOLE:
                        own[key.field] = symbols[symbol]
                        symbol += 1
                step = replace(step, args=arguments[done] or step.args, **own)
                done += 1
            filled.append(step)
        return tuple(filled)


def _shared_step(step: Step) -> object:
    if isinstance(step, KernelStep | LibraryStep):
        return replace(step, binary=HOLE, symbol=HOLE, args=())
    if isinstance(step, CallStep):
        return replace(step, function=None)
    return replace(step, callee=None) if isinstance(step, InstanceStep) else step


_VALUES: dict[str, Callable[[Instance], object]] = {
    "pack": lambda i: i.pack,
    "let": lambda i: i.let,
    "target": lambda i: i.target,
    "signature": lambda i: i.signature,
    **{group: partial(group_of, group) for group in GROUPS},
    "prepare": lambda i: tuple(map(_shared_step, i.prepare)),
    "steps": lambda i: tuple(map(_shared_step, i.launch)),
    "arguments": lambda i: tuple(s.args for s in i.launch if isinstance(s, KernelStep | LibraryStep)),
}


class ListTable(Table):
    """A table over a list of Instance objects."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = instances
        self._columns = Memo[str, Column[Any]](lambda name: Column(*factorize(map(_VALUES[name], instances))))
        self.count = len(instances)

    @cached_property
    def names(self) -> Texts:
        return Texts.of([instance.name for instance in self._instances], findable=True)

    @cached_property
    def lets(self) -> Lets:
        return Lets.of([self.column("let")])

    @property
    def rows_to_link(self) -> Rows:
        return [row for row, instance in enumerate(self._instances) if launches_others(instance.steps)]

    def column(self, name: str) -> Column[Any]:
        return self._columns[name]

    def instance(self, row: int) -> Instance:
        return self._instances[row]


def launches_others(steps: tuple[Step, ...]) -> bool:
    return InstanceStep in map(type, steps)
