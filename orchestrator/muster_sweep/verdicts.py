"""Verdicts, and their order of gravity."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Verdict(StrEnum):
    """From the lightest to the gravest. Those from `untested` on are failures."""

    no_device = "no_device"
    unsupported = "unsupported"
    passed = "passed"
    known = "known"
    untested = "untested"
    wrong = "wrong"
    unwritten = "unwritten"
    nondeterministic = "nondeterministic"
    input_modified = "input_modified"
    out_of_bounds = "out_of_bounds"
    crashed = "crashed"
    hung = "hung"
    load_error = "load_error"

    @property
    def gravity(self) -> int:
        return _GRAVITY[self]

    @property
    def failed(self) -> bool:
        return self.gravity >= _GRAVITY[Verdict.untested]


_GRAVITY = {verdict: index for index, verdict in enumerate(Verdict)}


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_GRAVITY.__getitem__)


class FailureMap(Struct, frozen=True):
    """Where in the output a failure lies."""

    rows: int
    columns: int


class Finding(Struct, frozen=True):
    """An explained failure. `case` is the smallest case that was found to show it."""

    verdict: Verdict
    message: str
    case: str = ""
    #: The command that reruns that case in the foreground.
    repro: str = ""
    map: FailureMap | None = None
