"""Checking collected columns and reading them into a table's parts. Each distinct value is read once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add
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
from muster.packs.collect import Collected, Extracted
from muster.packs.instances import PARTS
from muster.packs.values import Context, read_binary, read_definitions
from muster.tables import lets
from muster.tables.columns import BadRow, Column, combine
from muster.tables.lets import Lets
from muster.tables.table import Arguments, launches_others
from muster.tables.texts import Texts

#: The arguments that start so are evaluated when they are read. They need the values of constants, and the
#: instance's own signature.
_EVALUATED_ARGUMENTS = ("pad", "tensor", "cutensor")


def read_parts(
    collected: Collected, pack: str, folder: Path, operations: Mapping[str, Operation]
) -> dict[str, Any]:
    """The parts of a PackTable. Raises BadRow."""
    written = {name: builder.column for name, builder in collected.builders.items()}
    collected.fill_axes(len(collected.axes))
    axes = [combine(partial(_under, "matrix", _check_lengths), builder.column) for builder in collected.axes]
    own = combine(partial(_under, "let", read_definitions), written["let"]).merged()
    reader = _Reader(written, Lets.of([*axes, own]))
    signatures = reader.part("signature", partial(instances.read_signature, operations=operations))
    representatives = _representatives(signatures)
    reader.check_definitions(representatives)

    def read_steps(key: str, value: Any, definitions: Definitions, signature: Signature) -> object:
        return instances.read_steps(key, value, Context(definitions, signature, folder))

    parts: dict[str, Any] = {
        "signature": signatures,
        "steps": reader.launch("steps", partial(read_steps, "launch"), signatures, representatives),
        "prepare": reader.launch("prepare", partial(read_steps, "prepare"), signatures, representatives),
        "arguments": reader.launch("extracted", _read_arguments, signatures, representatives),
        "binaries": _located(collected, "binaries", partial(read_binary, folder=folder), written["binaries"]),
        "symbols": Texts.of(_texts(collected.symbols, partial(_located, collected, "symbols", fields.text))),
        "first_binary": collected.first_binary,
        "first_symbol": collected.first_symbol,
        "names": _names(collected.names),
        "target": reader.part("target", lambda entry, _: entry.need("target", fields.parse_target)),
        "tiling": reader.part("tiling", partial(instances.read_group, "tiling")),
        "conditions": reader.part(
            "conditions", partial(instances.read_group, "conditions"), representatives, needs_values=False
        ),
        "traits": reader.part("traits", instances.read_traits, signatures),
        "lets": reader.lets,
    }
    return parts | {
        "summary": (
            pack,
            len(collected.names),
            _rows_to_link(combine(add, parts["prepare"], parts["steps"]), parts["target"], representatives),
        )
    }


def _representatives(signatures: Column[Signature]) -> Column[Signature]:
    """One signature for all those with the same variables. An expression's check needs only those."""
    firsts: dict[frozenset[str], Signature] = {}
    return combine(lambda each: firsts.setdefault(variables_of(each), each), signatures).merged()


class _Reader:
    """Reads a column once for each combination of a value and of what the value's meaning depends on.

    That may be the signature, and the definitions that the value mentions. An expression that is only checked
    and not evaluated does not depend on the values of constants, so many more rows can share its reading.
    """

    def __init__(self, written: Mapping[str, Column[Any]], all_lets: Lets) -> None:
        self._written = written
        self.lets = all_lets
        self._without_values = all_lets.without_values()

    def check_definitions(self, signatures: Column[Signature]) -> None:
        def check(signature: Signature, *slots: Definitions) -> None:
            instances.check_definitions(lets.joined(*slots), signature)

        combine(check, signatures, *self._without_values.slots)

    def part(
        self, name: str, read: Callable[..., Any], *context: Column[Any], needs_values: bool = True
    ) -> Any:
        def read_keys(values: tuple[Any, ...], *rest: Any) -> Any:
            return read(Fields(dict(zip(PARTS[name], values, strict=True)), PARTS[name]), *rest)

        texts = lets.strings(self._written[name].values) if self.lets.slots and name != "target" else ()
        slots = (self.lets if needs_values else self._without_values).narrowed(lets.words(texts))
        return self._read(self._written[name], read_keys, slots, context)

    def launch(
        self,
        name: str,
        read: Callable[..., Any],
        signatures: Column[Signature],
        representatives: Column[Signature],
    ) -> Column[Any]:
        texts = set(lets.strings(self._written[name].values))
        evaluated = [text for text in texts if text.lstrip().lower().startswith(_EVALUATED_ARGUMENTS)]
        slots = [
            *self._without_values.narrowed(lets.words(texts)),
            *self.lets.narrowed(lets.words(evaluated)),
        ]
        return self._read(self._written[name], read, slots, [signatures if evaluated else representatives])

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
            try:  # Read the row again with all of its definitions, so that the message can suggest one.
                read(written[bad.row], self.lets[bad.row], *(column[bad.row] for column in context))
            except Invalid as error:
                bad.error = error
            raise


def _under(key: str, read: Callable[[Any], Any], value: Any) -> Any:
    with under(key):
        return read(value)


def _check_lengths(definitions: Definitions) -> Definitions:
    for name, text in definitions:
        if len(text) > expressions.MAX_LENGTH:
            with under(name):
                expressions.parse(text)
    return definitions


def _read_arguments(extracted: list[Extracted], definitions: Definitions, signature: Signature) -> Arguments:
    context = Context(definitions, signature)
    arguments = []
    for place, kind, _, args in extracted:
        with under("launch", *place, "args"):
            key = forms.STEP_KEYS[kind]["args"]
            arguments.append(None if args is None else forms.read_value(key, context, args))
    return tuple(arguments)


def _located(collected: Collected, kind: str, read: Callable[[Any], Any], column: Column[Any]) -> Column[Any]:
    """Read "binaries" or "symbols", and give an error the row and the path of the value."""
    try:
        return combine(read, column)
    except BadRow as bad:
        bad.row, place = collected.place_of(kind, bad.row)
        bad.error.path = (*place, *bad.error.path)
        raise


def _texts(values: list[Any], read_each: Callable[[Column[Any]], Column[str]]) -> list[str]:
    """Names or symbols. They are read one by one only if some value is not plainly text."""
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


def _rows_to_link(steps: Column[Any], targets: Column[str], signatures: Column[Signature]) -> list[int]:
    """The first row with each combination of `instance` steps, target and variables."""
    if not any(map(launches_others, steps.values)):
        return []
    calls = combine(lambda own: tuple(step for step in own if isinstance(step, InstanceStep)), steps).merged()
    combinations = combine(lambda own, *_: own, calls, targets, signatures)
    firsts: dict[int, int] = {}
    for row, combination in enumerate(combinations.index):
        firsts.setdefault(combination, row)
    return [row for combination, row in firsts.items() if combinations.values[combination]]
