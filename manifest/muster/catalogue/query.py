"""Filters over instances, the same on the command line and in Python."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress
from typing import Any

from msgspec import Struct

from muster.catalogue import where
from muster.catalogue.targets import selects
from muster.catalogue.view import View
from muster.files.fields import parse_target, several
from muster.model import epilogues
from muster.model.dtypes import Operand, is_layout, parse_dtype, parse_layout
from muster.model.instance import Instance
from muster.model.signature import Signature
from muster.model.targets import parse_nvidia
from muster.tables.columns import Rows, at
from muster.tables.table import Table

Choices = str | Iterable[str]
_Test = Callable[[Signature], bool]


class Query(Struct, frozen=True, kw_only=True):
    """An instance must match one value of each filter. Of `where`, it must meet every condition."""

    name: Choices = ()
    op: Choices = ()
    target: Choices = ()
    a: Choices = ()
    b: Choices = ()
    out: Choices = ()
    acc: Choices = ()
    epilogue: Choices = ()
    where: Choices = ()

    def select(self, instances: Iterable[Instance]) -> View:
        view = View.of(instances)
        for text in (conditions := several(self.where)):
            where.check(text, view)
        if tests := list(self._tests()):
            view = having(view, "signature", lambda value: all(test(value) for test in tests))
        if targets := self.targets():
            view = having(view, "target", target_matcher(targets))
        for text in conditions:
            view = where.select(text, view)
        return named(view, names) if (names := several(self.name)) else view

    def ops(self) -> list[str]:
        return [word.lower() for word in _words(self.op)]

    def targets(self) -> list[str]:
        """The targets that were asked for, in canonical spelling. They may be globs."""
        return [word.lower() if _is_glob(word) else parse_target(word) for word in _words(self.target)]

    def _tests(self) -> Iterator[_Test]:
        if ops := self.ops():
            yield lambda signature: signature.operation.name.lower() in ops
        for operand in ("a", "b", "out"):
            if words := _words(getattr(self, operand)):
                yield _operand_test(operand, words)
        if accs := set(map(parse_dtype, _words(self.acc))):
            yield lambda signature: signature.acc in accs
        if wanted := list(map(epilogues.canonical, several(self.epilogue))):
            yield lambda signature: any(epilogues.same(signature.epilogue, e) for e in wanted)


def having(view: View, name: str, test: Callable[[Any], bool]) -> View:
    """The instances whose value in a column passes a test, which sees each distinct value once."""

    def keep(table: Table, rows: Rows) -> Rows:
        passed = list(map(test, (column := table.column(name)).values))
        if all(passed) or not any(passed):
            return rows if passed[0] else []
        return list(compress(rows, map(passed.__getitem__, at(column.index, rows))))

    return view.filtered(keep)


def named(view: View, patterns: Iterable[str]) -> View:
    """The instances that some patterns name. Each pattern is a glob, a name or `pack/name`."""
    patterns = list(patterns)

    def keep(table: Table, rows: Rows) -> Rows:
        by_glob = [table.names.matching(pattern) for pattern in patterns if _is_glob(pattern)]
        by_name = {row for pattern in patterns for row in table.with_name(pattern)}
        if rows != range(table.count):
            return list(filter(by_name.union(*by_glob).__contains__, rows))
        return by_glob[0] if len(by_glob) == 1 and not by_name else sorted(by_name.union(*by_glob))

    return view.filtered(keep)


def _is_glob(text: str) -> bool:
    return re.search(r"[*?\[]", text) is not None


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    compiled = re.compile("|".join(map(fnmatch.translate, patterns)))
    return lambda text: compiled.match(text) is not None


def target_matcher(targets: Iterable[str]) -> Callable[[str], bool]:
    """Whether code for a target runs on one of some targets, or matches one of some globs."""
    asked = list(targets)
    return lambda code: any(
        fnmatch.fnmatchcase(code, target) if _is_glob(target) else selects(target, code) for target in asked
    )


def idle_targets(asked: Iterable[str], code: Collection[str], devices: Collection[str]) -> list[str]:
    """The targets that were asked for, but about which a run shows nothing.

    `code` holds the targets of the instances that ran, and `devices` those of the devices that ran them. An
    instance must have been built for the target's architecture, or have run on it. For example, `--target
    sm_90` also selects code for compute_80, but running that code on an sm_80 device does not count.
    """

    def is_met(target: str) -> bool:
        if _is_glob(target):
            return any(fnmatch.fnmatchcase(other, target) for other in code)
        own = [other for other in (*code, *devices) if _architecture(other) == _architecture(target)]
        return bool(own) and any(selects(target, other) for other in code)

    return [target for target in asked if not is_met(target)]


def _architecture(target: str) -> object:
    nvidia = parse_nvidia(target)
    return (nvidia.major, nvidia.minor) if nvidia else target.partition(":")[0]


def _words(choices: Choices) -> list[str]:
    return [word.strip() for value in several(choices) for word in str(value).split(",") if word.strip()]


def _operand_test(name: str, words: list[str]) -> _Test:
    """Each word is `f16:row`, or only a dtype, or only a layout."""
    wanted = []
    for word in words:
        dtype, _, layout = ("", "", word) if is_layout(word) else word.partition(":")
        wanted.append(
            (
                None if dtype in ("", "*") else parse_dtype(dtype),
                None if layout in ("", "*") else parse_layout(layout),
            )
        )

    def test(signature: Signature) -> bool:
        operand: Operand | None = getattr(signature, name)
        return any(operand and d in (None, operand.dtype) and w in (None, operand.layout) for d, w in wanted)

    return test
