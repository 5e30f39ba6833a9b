"""Reading gathered columns into a table's parts, each distinct combination of values once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from muster.errors import Invalid, under
from muster.files import fields
from muster.files.fields import Fields
from muster.model import expressions
from muster.model.expressions import Definitions
from muster.model.instance import InstanceStep
from muster.model.operations import Operation
from muster.model.signature import Signature, variables_of
from muster.packs import forms, instances
from muster.packs.collect import Gathered, Taken
from muster.packs.instances import PARTS
from muster.packs.values import Context, read_binary, read_definitions
from muster.tables import lets
from muster.tables.columns import BadRow, Column, combine
from muster.tables.lets import Lets
from muster.tables.table import Arguments, launches_others
from muster.tables.texts import Texts

#: The types of argument whose reading needs the values of constants, and the whole signature.
_PARTICULAR = ("pad", "tensor", "cutensor")


def read_parts(
    gathered: Gathered, pack: str, folder: Path, operations: Mapping[str, Operation]
) -> dict[str, Any]:
    """The parts of a PackTable. Raises BadRow."""
    written = {name: pool.column for name, pool in gathered.pools.items()}
    gathered.fill_axes(len(gathered.axes))
    axes = [combine(partial(_under, ("matrix",), _constants), pool.column) for pool in gathered.axes]
    own = combine(partial(_under, ("let",), read_definitions), written["let"]).merged()
    reader = _Reader(written, Lets.of([*axes, own]))
    signatures = reader.part("signature", partial(instances.read_signature, operations=operations))
    like: dict[frozenset[str], Signature] = {}
    # To check expressions, any signature with the same variables will do.
    alike = combine(
        lambda signature: like.setdefault(variables_of(signature), signature), signatures
    ).merged()
    reader.check_definitions(alike)

    def read_steps(value: Any, definitions: Definitions, signature: Signature) -> object:
        return instances.read_launch(value, Context(definitions, signature, folder))

    parts: dict[str, Any] = {
        "signature": signatures,
        "steps": reader.launch("steps", read_steps, signatures, alike),
        "arguments": reader.launch("taken", _read_arguments, signatures, alike),
        "binaries": _placed(gathered, "binaries", partial(read_binary, folder=folder), written["binaries"]),
        "symbols": Texts.of(_texts(gathered.symbols, partial(_placed, gathered, "symbols", fields.text))),
        "first_binary": gathered.first_binary,
        "first_symbol": gathered.first_symbol,
        "names": _names(gathered.names),
        "target": reader.part("target", lambda entry, _: entry.need("target", fields.parse_target)),
        "tiling": reader.part("tiling", partial(instances.read_group, "tiling")),
        "conditions": reader.part(
            "conditions", partial(instances.read_group, "conditions"), alike, exactly=False
        ),
        "traits": reader.part("traits", instances.read_traits, signatures),
        "lets": reader.lets,
    }
    return parts | {"summary": (pack, len(gathered.names), _callers(parts["steps"], parts["target"], alike))}


class _Reader:
    def __init__(self, written: Mapping[str, Column[Any]], all_lets: Lets) -> None:
        self._written = written
        self.lets = all_lets
        self._blanked = all_lets.blanked()

    def check_definitions(self, signatures: Column[Signature]) -> None:
        def check(signature: Signature, *slots: Definitions) -> None:
            instances.check_definitions(lets.joined(*slots), signature)

        combine(check, signatures, *self._blanked.slots)

    def part(self, name: str, read: Callable[..., Any], *context: Column[Any], exactly: bool = True) -> Any:
        def read_keys(values: tuple[Any, ...], *rest: Any) -> Any:
            return read(Fields(dict(zip(PARTS[name], values, strict=True)), PARTS[name]), *rest)

        texts = lets.strings(self._written[name].values) if self.lets.slots and name != "target" else ()
        slots = (self.lets if exactly else self._blanked).narrowed(lets.words(texts))
        return self._read(self._written[name], read_keys, slots, context)

    def launch(
        self, name: str, read: Callable[..., Any], signatures: Column[Signature], alike: Column[Signature]
    ) -> Column[Any]:
        texts = set(lets.strings(self._written[name].values))
        particular = [text for text in texts if text.lstrip().lower().startswith(_PARTICULAR)]
        slots = [*self._blanked.narrowed(lets.words(texts)), *self.lets.narrowed(lets.words(particular))]
        return self._read(self._written[name], read, slots, [signatures if particular else alike])

    def _read(
        self,
        written: Column[Any],
        read: Callable[..., Any],
        slots: Sequence[Column[Definitions]],
        context: Sequence[Column[Any]],
    ) -> Column[Any]:
        def read_one(value: Any, *rest: Any) -> Any:
            return read(value, lets.joined(*rest[len(context) :]), *rest[: len(context)])

        try:
            return combine(read_one, written, *context, *slots).merged()
        except BadRow as bad:
            try:  # With all of its definitions, the message can suggest one.
                read(written[bad.row], self.lets[bad.row], *(column[bad.row] for column in context))
            except Invalid as error:
                bad.error = error
            raise


def _under(path: tuple[str, ...], read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except Invalid as error:
        error.path = (*path, *error.path)
        raise


def _constants(definitions: Definitions) -> Definitions:
    for name, text in definitions:
        if len(text) > expressions.MAX_LENGTH:
            with under(name):
                expressions.parse(text)
    return definitions


def _read_arguments(taken: list[Taken], definitions: Definitions, signature: Signature) -> Arguments:
    context = Context(definitions, signature)
    arguments = []
    for place, kind, _, args in taken:
        with under("launch", *place, "args"):
            key = forms.STEP_KEYS[kind]["args"]
            arguments.append(None if args is None else forms.read_value(key, context, args))
    return tuple(arguments)


def _placed(gathered: Gathered, kind: str, read: Callable[[Any], Any], column: Column[Any]) -> Column[Any]:
    try:
        return combine(read, column)
    except BadRow as bad:
        bad.row, place = gathered.place_of(kind, bad.row)
        bad.error.path = (*place, *bad.error.path)
        raise


def _texts(values: list[Any], read_each: Callable[[Column[Any]], Column[str]]) -> list[str]:
    if set(map(type, values)) == {str} and all(texts := list(map(str.strip, values))):
        return texts
    return list(read_each(Column(values, range(len(values)))))


def _names(values: list[Any]) -> Texts:
    def read(value: Any) -> str:
        return Fields({"name": value}, ["name"]).need("name", fields.text)

    names = _texts(values, partial(combine, read))
    if len(set(names)) < len(names):
        firsts: dict[str, int] = {}
        row = next(row for row, name in enumerate(names) if firsts.setdefault(name, row) != row)
        raise BadRow(row, Duplicate(f"duplicate instance name {names[row]!r}", "name"))
    return Texts.of(names, findable=True)


class Duplicate(Invalid):
    """A name that an earlier instance has."""


def _callers(steps: Column[Any], targets: Column[str], signatures: Column[Signature]) -> list[int]:
    """A row for each way in which other instances are launched."""
    if not any(map(launches_others, steps.values)):
        return []
    calls = combine(lambda all: tuple(step for step in all if isinstance(step, InstanceStep)), steps).merged()
    kinds = combine(lambda own, *_: own, calls, targets, signatures)
    rows = dict(zip(reversed(kinds.index), reversed(range(len(kinds.index))), strict=True))
    return sorted(row for kind, row in rows.items() if kinds.values[kind])
