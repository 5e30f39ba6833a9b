"""What a checker does, and what it reports."""

from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from muster_sweep.checks.buffers import Testbed, Workspace

#: How many cases' results a checker holds between two calls of `collect`.
SLOTS = 4096


class Repeat(IntEnum):
    """What to do about the output of an earlier launch of the same case."""

    ignore = 0
    remember = 1
    compare = 2


class Flags(Struct, frozen=True):
    """What a case's launches did. `Testbed.focused` tells where a position lies."""

    #: Whether the bound said anything about at least one element.
    judged: bool = True
    #: How many numbers were outside their bounds, over all launches.
    count: int = 0
    #: The first of those in the first launch that had any, and its bits.
    wrong: int | None = None
    actual: int = 0
    #: The first of those that still held what it had before the launch.
    unwritten: int | None = None
    #: A change to something other than the output's elements: the buffer's place in `Testbed.guarded`, and
    #: the half-byte of its window.
    changed: tuple[int, int] | None = None
    #: The first number of the output that differs from the first launch's.
    differs: int | None = None


CLEAN = Flags()


class Checker(Protocol):
    """Fills a testbed's buffers and, after each launch, judges them and puts every byte back as it was."""

    def prepare(self, testbed: Testbed) -> None: ...

    def poison_workspace(self, workspace: Workspace) -> None:
        """Give a workspace or a prepared buffer its poison, before the steps that fill it."""

    def keep_prepared(self, slot: int, workspace: Workspace | None) -> None:
        """Once `prepare` has run, treat what its buffers hold as an input, and look around the workspace."""

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        """Once the launch has finished, publish its serial number, and add what it did to a slot."""

    def collect(self, count: int) -> dict[int, Flags]:
        """Wait for every check. Return and clear those of the first `count` slots that are not clean."""
