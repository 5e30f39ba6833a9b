"""Suites: typed test tuples, each run on every instance that matches it."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster.catalogue.plugins import Plugins
from muster.errors import Invalid, MusterError, storable, unknown
from muster.files import documents, fields
from muster.files.fields import Fields
from muster.model import epilogues, problems
from muster.model.dtypes import Operand, is_layout, parse_dtype, parse_layout
from muster.model.instance import SPLITS
from muster.model.keys import keys_of
from muster.model.operations import Operation
from muster.model.problems import AXES, Problem
from muster.model.signature import DETAILS, Signature
from muster.packs import forms
from muster.packs.values import Context, read_operation

VERSION = 1
MAX_TUPLES = 100_000

TEST_KEYS = (
    "name",
    "op",
    "epilogue",
    "types",
    "sizes",
    "problems",
    "split",
    "instances",
    *dict.fromkeys((*DETAILS, *AXES)),
)
TOP_KEYS = ("muster", "packs", "plugins", "tests", *TEST_KEYS)


class TypedTest(Struct, frozen=True):
    """One type tuple, and the problems to run on its instances. With no sizes, the cases are derived."""

    name: str
    #: None for a test without `types`, which takes every instance that the other fields match.
    signature: Signature | None
    problems: tuple[Problem, ...]
    #: Only instances with this `split` match, if it is given.
    split: str | None = None
    #: Only instances whose names match one of these globs are tested, if any are given.
    instances: tuple[str, ...] = ()
    #: Without a signature, only instances of this operation and this epilogue match, if they are given.
    operation: Operation | None = None
    epilogue: str | None = None
    #: Only instances that have these values for some of DETAILS match.
    details: tuple[tuple[str, Any], ...] = ()

    @property
    def types(self) -> list[str]:
        """The tuple, in Composable Kernel's order: the dtypes of a, b, acc, ds and out, then the layouts."""
        if not self.signature:
            return []
        operands = list(self.signature.operands.values())
        dtypes = [operand.dtype for operand in operands]
        dtypes.insert(len(self.signature.operation.inputs), self.signature.acc)
        return [*map(str, dtypes), *(str(operand.layout) for operand in operands)]

    def __str__(self) -> str:
        filters = (
            self.operation.name if self.operation else None,
            self.epilogue,
            self.split,
            *self.instances,
        )
        words = self.types or ["any types", *filter(None, filters)]
        return f"{self.name} ({', '.join(words)})"


class Suite(Struct, frozen=True):
    name: str
    tests: tuple[TypedTest, ...]
    #: Given packs or plugins, the suite runs on their instances alone.
    packs: tuple[Path, ...] = ()
    plugins: tuple[str, ...] = ()


def find_suite(name: str | os.PathLike[str], plugins: Plugins) -> Suite:
    """A registered suite by its name, or a file's suite by its path."""
    path = plugins.suites.get(os.fspath(name), Path(name))
    if not path.suffix and not path.exists():
        raise MusterError(unknown("suite", os.fspath(name), plugins.suites))
    return read_suite(path, plugins.operations)


def suite_of_pack(path: Path) -> Suite:
    """The suite that runs the derived cases on each of a pack's instances."""
    name = storable(path.name.partition(".")[0])
    return Suite(name, (TypedTest(name, None, (Problem(),)),), (path,))


def read_suite(path: Path, operations: Mapping[str, Operation]) -> Suite:
    def beside(value: Any) -> Path:
        return path.absolute().parent / fields.path(value)

    with documents.parsed(path, documents.read_text(path)) as data:
        fields.check_version(data, "suite", VERSION)
        top = Fields(data, TOP_KEYS)
        name = top.get("name", fields.text, path.name.partition(".")[0])
        shared = {key: value for key, value in top.values.items() if key in TEST_KEYS} | {"name": name}

        reader = _TestReader(operations, path.parent)

        def entry(value: Any) -> list[TypedTest]:
            own = Fields(value, TEST_KEYS).values
            try:
                return reader.read(shared | own)
            except Invalid as error:
                if error.path and error.path[0] in shared.keys() - own.keys():
                    raise _Shared(error) from None
                raise

        try:
            groups = top.need("tests", fields.each(entry)) if "tests" in top else [entry({})]
        except _Shared as shared_error:
            raise shared_error.args[0] from None
        if not groups:
            raise Invalid("a suite needs at least one test", "tests")
        return Suite(
            name,
            tuple(test for group in groups for test in group),
            top.get("packs", fields.each(beside), ()),
            top.get("plugins", fields.each(fields.text), ()),
        )


class _Shared(Exception):
    """Wraps an error in a key at the top of a suite, so that it does not get the path of a single test."""


class _TestReader:
    """Reads the tests of one suite, whose limits they share."""

    def __init__(self, operations: Mapping[str, Operation], folder: Path) -> None:
        self._operations = operations
        self._folder = folder
        self._problem_count = self._tuple_count = 0
        self._files: dict[Path, list[Problem]] = {}

    def read(self, keys: Mapping[str, Any]) -> list[TypedTest]:
        entry, operations = Fields(keys, TEST_KEYS), self._operations
        operation = entry.get("op", lambda value: read_operation(value, operations), operations["gemm"])
        epilogue = entry.get("epilogue", lambda value: epilogues.canonical(fields.text(value)), "identity")
        details = _details(entry)
        cases = self._problems(entry, operation)
        split = entry.get("split", fields.one_of("split", SPLITS), None)
        globs = entry.get("instances", fields.each(fields.text), ())
        signatures = entry.get("types", lambda value: _signatures(value, operation, epilogue), ())
        self._tuple_count += len(signatures) or 1
        if self._tuple_count > MAX_TUPLES:
            raise Invalid(f"the suite is past the limit of {MAX_TUPLES:,} tuples")
        name = entry.need("name", fields.text)
        if not signatures:
            given = operation if "op" in entry else None, epilogue if "epilogue" in entry else None
            return [TypedTest(name, None, cases, split, globs, *given, details)]
        return [
            TypedTest(name, own, cases, split, globs, details=details) for own in dict.fromkeys(signatures)
        ]

    def _problems(self, entry: Fields, operation: Operation) -> tuple[Problem, ...]:
        axes = {key: entry.need(key, partial(problems.parse_axis, key)) for key in AXES if key in entry}
        files = entry.get("problems", fields.some(self._shapes), ())
        sizes = entry.get("sizes", lambda value: _sizes(value, operation), () if files else ({},))
        self._problem_count += (len(sizes) + sum(map(len, files))) * problems.combinations(axes)
        problems.check_count(self._problem_count)
        grid = problems.grid(axes) if sizes else []
        own = [replace(problem, **size) if size else problem for size in sizes for problem in grid]
        return tuple(dict.fromkeys(own + problems.crossed([p for file in files for p in file], axes)))

    def _shapes(self, value: Any) -> list[Problem]:
        from muster.files.shapes import read_shapes

        if (path := self._folder / fields.path(value)) not in self._files:
            try:
                self._files[path] = read_shapes(path)
            except MusterError as error:
                raise Invalid(str(error)) from None
        return self._files[path]


def _details(entry: Fields) -> tuple[tuple[str, Any], ...]:
    """`groups` is one of them if it names a layout, and is then taken out. Otherwise it counts the groups."""
    groups = entry.values.get("groups")
    names_layout = isinstance(groups, Mapping) or (isinstance(groups, str) and groups.strip().isalpha())
    names = [name for name in DETAILS if name in entry and (name != "groups" or names_layout)]
    details = forms.read_fields((key for key in keys_of(Signature) if key.name in names), entry, Context(()))
    if names_layout:
        del entry.values["groups"]
    return tuple(details.items())


def _rows(value: Any) -> Any:
    """The rows of `types` or `sizes`, where YAML has given a flat list of words or numbers."""
    if not isinstance(value, list | tuple) or not all(isinstance(item, str | int | float) for item in value):
        return value
    items = list(map(str, value))
    if any(item.count("(") != item.count(")") for item in items):
        # YAML has split `[(a, b), (c, d)]` at every comma, so join it again.
        joined = ",".join(items)
        has_only_tuples = not re.sub(r"\([^()]*\)|[\s,]", "", joined)
        return re.findall(r"\(([^()]*)\)", joined) if has_only_tuples else [joined]
    # `[8, 16, 32]` is one row, but each item of `[8x16x32, 4x4x4]` is a row.
    is_one_row = bool(items) and not any(re.search(r"[,;\s]|\d[x×X*]\d", item) for item in items)
    return [value] if is_one_row else value


def _sizes(value: Any, operation: Operation) -> tuple[dict[str, Any], ...]:
    def one(size: Any) -> dict[str, Any]:
        if isinstance(size, Mapping):
            given = Fields(size, AXES)
            return {key: given.need(key, partial(_single, key)) for key in given.values}
        parts = (
            size if isinstance(size, list | tuple) else re.findall(r"[^\s,;x×X*()\[\]]+", fields.text(size))
        )
        if len(parts) not in (len(operation.sizes), 3):
            raise Invalid(
                f"a size of {operation.name} is {', '.join(operation.sizes)}, not {len(parts)} value(s)"
            )
        return {
            key: _single(key, part)
            for key, part in zip("mnk" if len(parts) == 3 else operation.sizes, parts, strict=True)
        }

    if not (sizes := fields.each(one)(_rows(value))):
        raise Invalid("no size is given; leave `sizes` out to run the derived cases")
    return sizes


def _single(key: str, value: Any) -> Any:
    if len(values := problems.parse_axis(key, value if key == "group_sizes" else fields.text(value))) > 1:
        raise Invalid(f"expected one value, not {value!r}; give ranges beside `sizes`, as `{key}: {value}`")
    return values[0]


def _signatures(value: Any, operation: Operation, epilogue: str) -> tuple[Signature, ...]:
    def one(row: Any) -> Signature:
        words = row if isinstance(row, list | tuple) else re.findall(r"[^\s,;()<>\[\]]+", fields.text(row))
        return _signature(list(map(fields.text, words)), operation, epilogue)

    if not (signatures := fields.each(one)(_rows(value))):
        raise Invalid("a test needs at least one tuple; leave `types` out to take every instance")
    return signatures


def _signature(words: list[str], operation: Operation, epilogue: str) -> Signature:
    inputs = len(operation.inputs)
    count = next((index for index, word in enumerate(words) if is_layout(word)), len(words))
    dtypes, layouts = list(map(parse_dtype, words[:count])), list(map(parse_layout, words[count:]))
    if len(dtypes) != len(layouts) + 1 or len(layouts) <= inputs:
        names = ", ".join("ab"[:inputs])
        raise Invalid(
            f"({', '.join(words)}) has {len(dtypes)} dtypes and {len(layouts)} layouts; a tuple lists the "
            f"dtypes of {names}, acc, each d and out, then the layouts of {names}, each d and out"
        )
    acc = dtypes.pop(inputs)
    operands = [Operand(dtype, layout) for dtype, layout in zip(dtypes, layouts, strict=True)]
    b = operands[1] if inputs == 2 else None
    return Signature(operation, operands[0], b, tuple(operands[inputs:-1]), operands[-1], acc, epilogue)


def tests_from_keys(
    keys: Mapping[str, Any], operations: Mapping[str, Operation], folder: Path = Path()
) -> Iterable[TypedTest]:
    """Tests given from Python. An error names the key, since there is no line."""
    try:
        return _TestReader(operations, folder).read(keys)
    except Invalid as error:
        raise MusterError(
            "".join(f"{key}: " for key in error.path if isinstance(key, str)) + str(error)
        ) from None
