"""A pack entry's `matrix`. A value's `{var}` is filled in once for each combination of its own variables."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

from muster.errors import Invalid, under, unknown
from muster.files import fields
from muster.files.syntax import MAX_DEPTH
from muster.model import expressions
from muster.model.expressions import Definitions, Evaluator, Scope
from muster.packs.values import read_definitions
from muster.tables import lets
from muster.tables.columns import BadRow, Column, combine

MAX_COMBINATIONS = 2_000_000

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
is_placeholder = _PLACEHOLDER.fullmatch
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,40}")

Variables = Mapping[str, Any]
#: For each value of an axis, the variables that it sets.
Axis = list[dict[str, Any]]


def read_axes(entry: Mapping[str, Any]) -> list[Axis]:
    """The first axis holds every variable that has only one value."""
    axes: list[Axis] = [[{}]]
    seen: set[str] = set()
    with under("matrix"):
        for name, values in fields.named(fields.each(lambda value: value))(entry.get("matrix") or {}).items():
            with under(name):
                axis = _axis(name, values)
                if clash := sorted(seen & axis[0].keys()):
                    raise Invalid(f"the variable {clash[0]!r} is set twice")
            seen |= axis[0].keys()
            if len(axis) == 1:
                axes[0][0] |= axis[0]
            else:
                axes.append(axis)
            if (count := combinations(axes)) > MAX_COMBINATIONS:
                raise Invalid(f"{count:,} combinations or more are past the limit of {MAX_COMBINATIONS:,}")
    return axes


def combinations(axes: list[Axis]) -> int:
    return math.prod(map(len, axes))


def _axis(name: str, values: Sequence[Any]) -> Axis:
    axis = [fields.named(lambda v: v)(v) if isinstance(v, Mapping) else {name: v} for v in values]
    if not axis:
        raise Invalid("a matrix variable needs at least one value")
    for index, group in enumerate(axis):
        if group.keys() != axis[0].keys():
            raise Invalid(f"every value must set the same variables: {', '.join(axis[0])}", index)
    return axis


class Template:
    """A value with placeholders. `fill` rebuilds only the parts that hold one."""

    def __init__(self, value: Any, variables: Collection[str]) -> None:
        self._variables = variables
        #: The variable of each placeholder, with repeats.
        self.names: list[str] = []
        #: About how many characters it has.
        self.size = 0
        self.fill = self._filler(value, 0) or (lambda _: value)

    def _filler(self, value: Any, depth: int) -> Callable[[Variables], Any] | None:
        if depth > MAX_DEPTH:
            raise Invalid(f"nesting is past the limit of {MAX_DEPTH} levels")
        self.size += len(value) if isinstance(value, str) else 8
        if isinstance(value, str):
            return self._text_filler(value) if "{" in value else None
        if isinstance(value, Mapping):
            # YAML reads an unquoted `{var}` as a mapping of one key to nothing.
            if list(value.values()) == [None] and (name := str(*value)) in self._variables:
                return self._text_filler(f"{{{name}}}")
            items, copy = value.items(), dict
        elif isinstance(value, list | tuple):
            items, copy = enumerate(value), list  # type: ignore[assignment]
        else:
            return None
        fillers = [(key, filler) for key, item in items if (filler := self._filler(item, depth + 1))]

        def fill(variables: Variables) -> Any:
            filled = copy(value)
            for key, filler in fillers:
                filled[key] = filler(variables)
            return filled

        return fill if fillers else None

    def _text_filler(self, text: str) -> Callable[[Variables], Any] | None:
        names = _PLACEHOLDER.findall(text)
        for name in names:
            if name not in self._variables:
                raise Invalid(unknown("matrix variable", name, self._variables))
        self.names += names
        if is_placeholder(text):
            return itemgetter(names[0])
        form = _as_format(text)
        return (lambda variables: form % tuple([variables[name] for name in names])) if names else None


def _as_format(text: str) -> str:
    return _PLACEHOLDER.sub("%s", text.replace("%", "%%"))


class Matrix:
    """The combinations that `exclude` keeps.

    Before a value is filled in, `count_text` is called with the number of characters that this will make.
    It raises Invalid if they are too many.
    """

    def __init__(self, entry: Mapping[str, Any], axes: list[Axis], count_text: Callable[[int], None]) -> None:
        self._count_text = count_text
        self._places = {name: place for place, axis in enumerate(axes) for name in axis[0]}
        self._axes: list[Column[dict[str, Any]]] = []
        self._longest: dict[str, int] = {}
        self.count = repeats = combinations(axes)
        for axis in axes:
            repeats //= len(axis)
            once = list(chain.from_iterable(map(repeat, range(len(axis)), repeat(repeats))))
            self._axes.append(Column(axis, once * (self.count // len(once))))
            with under("matrix"):
                self._longest |= {name: max(_size(group[name]) for group in axis) for name in axis[0]}
        for key, value in entry.items():
            if key != "matrix":
                with under(key):
                    Template(value, self._places)
        with under("let"):
            definitions = self._apply(self._definitions, self.filled(entry.get("let"))).merged()
        if entry.get("exclude"):
            with under("exclude"):
                self._exclude(self.filled(entry["exclude"]), definitions)

    def constants(self) -> list[Column[Definitions]]:
        """For each axis, its variables as definitions."""
        return [Column(list(map(_constants, axis.values)), axis.index) for axis in self._axes]

    def filled(self, value: Any) -> Column[Any]:
        template = Template(value, self._places)
        groups = combine(lambda *groups: groups, self._axes[0], *self._axes_of(template.names))
        self._count_filled(template, len(groups.values))
        return Column([template.fill(_merged(each)) for each in groups.values], groups.index)

    def texts(self, value: Any) -> list[Any]:
        """As `filled`, for a value such as a name, which differs from row to row."""
        template = Template(value, self._places)
        self._count_filled(template, self.count)
        if not isinstance(value, str) or not template.names or is_placeholder(value):
            return list(self.filled(value))
        columns = []
        for name in template.names:
            axis = self._axes[self._places[name]]
            columns.append(Column([str(group[name]) for group in axis.values], axis.index))
        return list(map(_as_format(value).__mod__, zip(*columns, strict=True)))

    def _count_filled(self, template: Template, times: int) -> None:
        self._count_text(times * (template.size + sum(self._longest[name] for name in template.names)))

    def _axes_of(self, names: Collection[str]) -> list[Column[dict[str, Any]]]:
        places = {self._places[name] for name in names if name in self._places}
        return [self._axes[place] for place in sorted(places - {0})]

    @staticmethod
    def _apply(function: Callable[..., Any], *columns: Column[Any]) -> Column[Any]:
        try:
            return combine(function, *columns)
        except BadRow as bad:
            raise bad.error from None

    def _definitions(self, value: Any) -> Definitions:
        definitions = read_definitions(value)
        for name, _ in definitions:
            if name in self._places:
                raise Invalid(f"{name!r} is also a matrix variable", name)
        return definitions

    def _exclude(self, conditions: Column[Any], definitions: Column[Definitions]) -> None:
        conditions = self._apply(lambda value: fields.each(fields.expression)(value or []), conditions)
        names = lets.Lets.of([definitions]).reached(lets.words(lets.strings(conditions.values)))
        known = frozenset(self._places)

        def narrow(group: Variables) -> Variables:
            return {name: value for name, value in _readable(group) if name in names}

        def is_kept(texts: tuple[str, ...], definitions: Definitions, *groups: Variables) -> bool:
            values = _merged(groups)
            kinds = tuple([(name, isinstance(value, str)) for name, value in values.items()])
            for text in texts:  # In order, so that `t == 0` can guard a later division by t.
                try:
                    if _condition(text, definitions, kinds, known)(values)[0]:
                        return False
                except expressions.EVALUATION_ERRORS as error:
                    raise Invalid(f"cannot evaluate {text!r}: {error}") from None
            return True

        axes = [combine(narrow, axis) for axis in (self._axes[0], *self._axes_of(names))]
        rows = list(compress(range(self.count), self._apply(is_kept, conditions, definitions, *axes)))
        self._axes, self.count = [axis.take(rows) for axis in self._axes], len(rows)


def _size(value: Any) -> int:
    if isinstance(value, int) and value.bit_length() > expressions.MAX_BITS:
        raise Invalid(f"a value is past the limit of {expressions.MAX_BITS} bits")
    return len(str(value))


def _merged(groups: Sequence[Variables]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for group in groups:
        variables.update(group)
    return variables


def _constants(group: Variables) -> Definitions:
    return tuple([(name, repr(value)) for name, value in _readable(group)])


def _readable(group: Variables) -> Iterator[tuple[str, str | float]]:
    """The variables that expressions can read. A whole number in quotes is a number."""
    for name, value in group.items():
        if isinstance(value, str | int | float):
            yield name, int(value) if isinstance(value, str) and _INTEGER.fullmatch(value) else value


@lru_cache(maxsize=4096)
def _condition(
    text: str, definitions: Definitions, kinds: tuple[tuple[str, bool], ...], known: frozenset[str]
) -> Evaluator:
    """`kinds` lists the variables that have a number or text as their value, each with whether it is text."""
    scope = Scope(definitions, [name for name, is_text in kinds if is_text])
    scope.check(text, known)
    scope.check(text, dict(kinds))
    return scope.compile(text)
