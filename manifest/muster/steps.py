"""Launch steps. Strings that are not names or paths are expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from muster.expressions import Definitions

if TYPE_CHECKING:
    from muster.instance import Instance


class Argument(Struct, frozen=True):
    """`TYPE EXPRESSION`, or `pad BYTES`."""

    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


class Source(Struct, frozen=True):
    """A file that is compiled on first use, with these macros defined."""

    path: str
    defines: Definitions = ()


#: A file's absolute path, or the source that it is built from.
Binary = str | Source


class KernelStep(Struct, frozen=True, kw_only=True):
    """A kernel that Muster launches itself."""

    binary: Binary
    symbol: str
    args: tuple[Argument, ...]
    grid: tuple[str, ...]
    block: tuple[str, ...]
    shared: str
    cluster: tuple[str, ...] | None
    cooperative: bool
    when: str | None

    def expressions(self) -> tuple[str, ...]:
        return (*self.grid, *self.block, *(self.cluster or ()), self.shared, *(a.value for a in self.args))


class LibraryStep(Struct, frozen=True, kw_only=True):
    """A host C function that launches through the vendor's own code, and returns 0 on success."""

    binary: Binary
    symbol: str
    args: tuple[Argument, ...]
    supports: str | None
    workspace_size: str | None
    when: str | None

    def expressions(self) -> tuple[str, ...]:
        return tuple(argument.value for argument in self.args)


class InstanceStep(Struct, frozen=True, kw_only=True):
    """Another instance, with some of its variables bound. The Manifest fills in `callee`."""

    name: str
    bindings: Definitions
    when: str | None
    callee: Instance | None = None

    def expressions(self) -> tuple[str, ...]:
        return tuple(expression for _, expression in self.bindings)


class CallStep(Struct, frozen=True, kw_only=True):
    """A Python function, called with the variables that it `uses` as keyword arguments."""

    function: Callable[..., Any] | None
    name: str
    uses: tuple[str, ...]
    when: str | None

    def expressions(self) -> tuple[str, ...]:
        return self.uses


Step = KernelStep | LibraryStep | InstanceStep | CallStep


def step_expressions(step: Step) -> tuple[str, ...]:
    return step.expressions() if step.when is None else (step.when, *step.expressions())
