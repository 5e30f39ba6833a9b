"""Reading an instance's `launch` steps."""

import os
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any

from muster.errors import Invalid
from muster.files import fields
from muster.files.fields import Fields
from muster.files.syntax import normal_key
from muster.model import arguments, expressions, tensor_maps
from muster.model.expressions import Definitions, Scope
from muster.model.instance import InstanceStep, Step
from muster.model.signature import Signature, variables_of
from muster.model.steps import Argument, Binary, CallStep, KernelStep, LibraryStep, Source
from muster.tables.table import HOLE

_KEYS = {
    "module": ("module", "symbol", "args", "grid", "block", "shared", "cluster", "cooperative", "when"),
    "library": ("library", "symbol", "args", "supports", "workspace_size", "when"),
    "instance": ("instance", "with", "when"),
    "call": ("call", "uses", "when"),
}
#: Stands for a binary or a symbol that was taken out of a step, and is read as a hole. No file holds bytes.
TAKEN = b"taken"


class StepReader:
    """Reads expressions and steps whose names belong to one instance."""

    def __init__(self, scope: Scope, signature: Signature, folder: Path = Path()) -> None:
        self._scope = scope
        self._signature = signature
        self._variables = variables_of(signature)
        self._folder = folder

    def expression(self, value: Any) -> str:
        text = fields.expression(value)
        _check(self._scope, text, self._variables)
        return text

    def dimensions(self, value: Any) -> tuple[str, ...]:
        """One to three expressions, filled up with ones."""
        parts = value if isinstance(value, list | tuple) else expressions.split(fields.expression(value))
        texts = fields.each(self.expression)(parts)
        if not 1 <= len(texts) <= 3:
            raise Invalid(f"expected one to three values, not {len(texts)}")
        return (*texts, "1", "1")[:3]

    def launch(self, entry: Fields) -> tuple[Step, ...]:
        if not (steps := entry.need("launch", fields.each(self.step))):
            raise Invalid("an instance needs at least one step", "launch")
        return steps

    def step(self, value: Any) -> Step:
        if callable(value):
            value = {"call": value}
        kinds = [key for key in map(normal_key, fields.mapping(value)) if key in _KEYS]
        if len(kinds) != 1:
            Fields(value, {key for keys in _KEYS.values() for key in keys})  # Names a misspelt key.
            raise Invalid("a step has exactly one of `module`, `library`, `instance` and `call`")
        step = Fields(value, _KEYS[kinds[0]])
        when = step.get("when", self.expression, None)
        read = {
            "module": self._kernel,
            "library": self._library,
            "instance": self._instance,
            "call": self._call,
        }
        return read[kinds[0]](step, when)

    def _kernel(self, step: Fields, when: str | None) -> Step:
        return KernelStep(
            binary=step.need("module", self._binary),
            symbol=step.need("symbol", _symbol),
            args=step.get("args", self.kernel_arguments, ()),
            grid=step.get("grid", self.dimensions, ("1", "1", "1")),
            block=step.get("block", self.dimensions, ("1", "1", "1")),
            shared=step.get("shared", self.expression, "0"),
            cluster=step.get("cluster", self.dimensions, None),
            cooperative=step.get("cooperative", fields.boolean, False),
            when=when,
        )

    def _library(self, step: Fields, when: str | None) -> Step:
        return LibraryStep(
            binary=step.need("library", self._binary),
            symbol=step.need("symbol", _symbol),
            args=step.get("args", self.library_arguments, ()),
            supports=step.get("supports", _symbol, None),
            workspace_size=step.get("workspace_size", _symbol, None),
            when=when,
        )

    def _instance(self, step: Fields, when: str | None) -> Step:
        bindings = step.get("with", fields.named(self.expression), {})
        return InstanceStep(
            name=step.need("instance", fields.text), bindings=tuple(bindings.items()), when=when
        )

    def _call(self, step: Fields, when: str | None) -> Step:
        function = step.need("call", lambda value: value)
        if not callable(function):
            raise Invalid("expected a Python function, which only a plugin can register", "call")
        if "uses" not in step:
            import inspect

            parameters = inspect.signature(function).parameters.values()
            step.values["uses"] = [
                p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD
            ]
        plain = getattr(function, "func", function)
        name = f"{plain.__module__}.{getattr(plain, '__qualname__', type(plain).__qualname__)}"
        return CallStep(
            function=function, name=name, uses=step.need("uses", fields.each(self._name)), when=when
        )

    def _name(self, value: Any) -> str:
        if not (name := self.expression(value)).isidentifier():
            raise Invalid(f"{name!r} is not a name; give the expression one under `let`")
        return name

    def _binary(self, value: Any) -> Binary:
        return HOLE if value is TAKEN else read_binary(value, self._folder)

    def library_arguments(self, value: Any) -> tuple[Argument, ...]:
        args = self.kernel_arguments(value)
        for index, argument in enumerate(args):
            if argument.type in ("pad", "f16", "bf16", "tensormap"):
                advice = "leave it out" if argument.type == "pad" else "pass an f32 or a pointer"
                raise Invalid(f"a C function's parameter cannot be `{argument}`; {advice}", index)
        return args

    def kernel_arguments(self, value: Any) -> tuple[Argument, ...]:
        args = fields.each(lambda item: _argument(self._scope, self._signature, fields.text(item)))(value)
        if sum(map(arguments.size_of, args)) > arguments.MAX_BYTES:
            raise Invalid(f"the arguments are past the limit of {arguments.MAX_BYTES:,} bytes")
        return args

    def argument(self, text: str) -> Argument:
        word, *rest = text.split(maxsplit=1)
        if not rest:
            raise Invalid(f"{word!r} is not an argument; write a type and an expression, such as `i32 m`")
        if (kind := arguments.parse_type(word)) == "tensormap":
            return tensor_maps.read(rest[0], self.expression, self._signature)
        if kind != "pad":
            return Argument(kind, self.expression(rest[0]))
        size = self._scope.evaluate(rest[0], {})
        if not isinstance(size, int) or size < 0:
            raise Invalid(f"`pad` takes a whole number of bytes, not {size!r}")
        return Argument(kind, str(size))


@lru_cache(maxsize=65536)
def _check(scope: Scope, text: str, variables: frozenset[str]) -> None:
    scope.check(text, variables)


@lru_cache(maxsize=4096)
def _argument(scope: Scope, signature: Signature, text: str) -> Argument:
    return StepReader(scope, signature).argument(text)


def _symbol(value: Any) -> str:
    return HOLE if value is TAKEN else fields.text(value)


def read_binary(value: Any, folder: Path) -> Binary:
    def path(value: Any) -> str:
        return _path(folder, fields.path(value))

    if not isinstance(value, dict):
        return path(value)
    source = Fields(value, ("source", "defines"))
    return Source(source.need("source", path), source.get("defines", _defines, ()))


@lru_cache(maxsize=256)
def _path(folder: Path, name: str) -> str:
    return os.path.normpath(folder / name)


def _defines(value: Any) -> Definitions:
    try:
        return tuple(starmap(_shared_define, fields.mapping(value).items()))
    except TypeError:  # A list or a mapping cannot be looked up, and is refused here.
        return tuple(fields.named(_macro)(value).items())


@lru_cache(maxsize=4096, typed=True)
def _shared_define(name: Any, value: Any) -> tuple[str, str]:
    return fields.named(_macro)({name: value}).popitem()


def _macro(value: Any) -> str:
    return str(int(value)) if isinstance(value, bool) else fields.text(value)
