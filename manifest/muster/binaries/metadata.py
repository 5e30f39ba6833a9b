"""What a binary says about itself."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import DecodeError, Struct

from muster.errors import MusterError
from muster.model.arguments import Parameter


class Resources(Struct, frozen=True, kw_only=True):
    """What a kernel needs. None stands for what its binary does not say."""

    #: For each thread: vector registers on AMD.
    registers: int | None = None
    scalar_registers: int | None = None
    #: Static bytes for each block.
    shared: int = 0
    #: Bytes for each thread, spills included.
    stack: int = 0
    #: NVIDIA counts the instructions that spill and refill, and AMD the registers.
    spills: int | None = None
    max_threads: int | None = None
    #: The only shapes that the kernel may be launched with.
    block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None


class Label(Struct, frozen=True):
    """What an hsaco, unlike a cubin, knows of a parameter besides its offset and size."""

    name: str = ""
    is_pointer: bool | None = None


class Metadata(Struct, frozen=True):
    """The kernels in one piece of machine code."""

    target: str
    #: Each kernel's parameters by its symbol, less the hidden ones that the runtime fills.
    kernels: dict[str, tuple[Parameter, ...]]
    #: What each of those kernels needs.
    resources: dict[str, Resources]
    labels: dict[str, tuple[Label, ...]] = {}

    def labelled(self, symbol: str) -> list[tuple[Parameter, Label]]:
        parameters = self.kernels[symbol]
        return list(zip(parameters, self.labels.get(symbol, [Label()] * len(parameters)), strict=True))


class Member(Struct, frozen=True):
    """A file's code for one target."""

    #: "cubin", "hsaco", "PTX", "intermediate code", or a backend's own name for its format.
    kind: str
    target: str
    #: Raises MusterError. None for code that a driver has yet to compile.
    read: Callable[[], Metadata] | None


class Foreign(MusterError):
    """A file is in no format that Muster knows."""


class TooLarge(ValueError):
    """A file is past a limit, though it may be sound."""


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn whatever a damaged file makes a reader raise into one clear error."""
    try:
        yield
    except struct.error:
        raise MusterError(f"{path} is truncated or damaged: a record is cut short") from None
    except TooLarge as error:
        raise MusterError(f"{path}: {error}") from None
    except (DecodeError, LookupError, ValueError, OverflowError, RecursionError) as error:
        raise MusterError(f"{path} is truncated or damaged: {error}") from None
