"""The launch steps that run code of their own. Strings that are not names or paths are expressions."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from muster.model.expressions import Definitions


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


class CallStep(Struct, frozen=True, kw_only=True):
    """A Python function, called with the variables that it `uses` as keyword arguments."""

    function: Callable[..., Any] | None
    name: str
    uses: tuple[str, ...]
    when: str | None

    def expressions(self) -> tuple[str, ...]:
        return self.uses
