"""Filters over instances, the same on the command line and in Python."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from muster import epilogues, expressions
from muster.dtypes import Operand, is_layout, parse_dtype, parse_layout
from muster.errors import Invalid, MusterError, unknown
from muster.expressions import Scope
from muster.instance import Instance
from muster.instance_reader import parse_target

Choices = str | Iterable[str]
Test = Callable[[Instance], bool]

_TEXT = (
    *("name", "pack", "op", "target", "acc", "epilogue", "split", "scalars"),
    *(operand + suffix for operand in ("a", "b", "out") for suffix in ("", "_dtype", "_layout")),
)
_NUMBERS = ("tile_m", "tile_n", "tile_k", "stages", "num_ds", "align", "deterministic")


class Query(Struct, frozen=True, kw_only=True):
    """An instance must pass every filter, by matching one of its values; every `where` must hold."""

    name: Choices = ()
    op: Choices = ()
    target: Choices = ()
    a: Choices = ()
    b: Choices = ()
    out: Choices = ()
    acc: Choices = ()
    epilogue: Choices = ()
    where: Choices = ()

    def select(self, instances: Iterable[Instance]) -> list[Instance]:
        selected = list(instances)
        for text in _values(self.where):
            selected = _where(text, selected)
        for test in self._tests():
            selected = list(filter(test, selected))
        return selected

    def ops(self) -> list[str]:
        return [word.lower() for word in _words(self.op)]

    def targets(self) -> list[str]:
        """The targets that were asked for, in canonical spelling. They may be globs."""
        return [
            word.lower() if re.search(r"[*?\[]", word) else parse_target(word) for word in _words(self.target)
        ]

    def _tests(self) -> Iterator[Test]:
        if names := _values(self.name):
            exact, is_name = set(names), glob_matcher(names)
            yield lambda i: i.name in exact or is_name(i.name) or f"{i.pack}/{i.name}" in exact
        if ops := self.ops():
            yield lambda instance: instance.op.lower() in ops
        if targets := self.targets():
            is_target = glob_matcher(targets)
            yield lambda instance: is_target(instance.target)
        for operand in ("a", "b", "out"):
            if words := _words(getattr(self, operand)):
                yield _operand_test(operand, words)
        if accs := set(map(parse_dtype, _words(self.acc))):
            yield lambda instance: instance.signature.acc in accs
        if wanted := list(map(epilogues.canonical, _values(self.epilogue))):
            yield lambda instance: any(epilogues.same(instance.signature.epilogue, e) for e in wanted)


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    compiled = re.compile("|".join(map(fnmatch.translate, patterns)))
    return lambda text: compiled.match(text) is not None


def _values(choices: Choices) -> list[str]:
    return [choices] if isinstance(choices, str) else list(choices)


def _words(choices: Choices) -> list[str]:
    return [word.strip() for value in _values(choices) for word in value.split(",") if word.strip()]


def _operand_test(name: str, words: list[str]) -> Test:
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

    def test(instance: Instance) -> bool:
        operand: Operand | None = getattr(instance.signature, name)
        return any(operand and d in (None, operand.dtype) and w in (None, operand.layout) for d, w in wanted)

    return test


def _facts(instance: Instance) -> dict[str, Any]:
    signature = instance.signature
    facts: dict[str, Any] = {key: getattr(instance, key) for key in ("name", "pack", "op", "target", "split")}
    for name in ("a", "b", "out"):
        operand = getattr(signature, name)
        parts = (operand, operand.dtype, operand.layout) if operand else ("", "", "")
        facts |= zip((name, f"{name}_dtype", f"{name}_layout"), map(str, parts), strict=True)
    facts |= zip(("tile_m", "tile_n", "tile_k"), instance.tile or (0, 0, 0), strict=True)
    return facts | {
        "acc": str(signature.acc),
        "scalars": str(instance.scalars),
        "epilogue": signature.epilogue,
        "stages": instance.stages or 0,
        "num_ds": len(signature.ds),
        "align": max(size for name, size in instance.align if name != "workspace"),
        "deterministic": instance.deterministic,
    }


def _where(text: str, instances: list[Instance]) -> list[Instance]:
    """Keep the instances for which `text` holds. One that lacks a matrix variable in it does not match."""
    built_in = {*_TEXT, *_NUMBERS}
    wanted = expressions.names(text) - {"true", "false"}
    own = {name for instance in instances for name, _ in instance.let}
    for name in sorted(wanted - built_in - own):
        raise MusterError(
            f"--where {text!r}: " + unknown("name", name, built_in | own) + " Text needs quotes."
        )
    selected = []
    for instance in instances:
        try:
            scope = Scope(instance.scope.used(text), _TEXT)
            if scope.mentions(text) <= built_in and scope.compile(text)(_facts(instance))[0]:
                selected.append(instance)
        except ZeroDivisionError:
            continue  # `128 % tile_m` on an instance that has no tile.
        except (Invalid, *expressions.EVALUATION_ERRORS) as error:
            raise MusterError(f"--where {text!r}: {error}") from None
    return selected
