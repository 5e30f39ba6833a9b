"""Verdicts, their order of gravity, and the findings that explain them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster import DType, Problem
from muster_sweep.cases.case import Case

#: The keys of an instance's `numerics`, as a pack spells them.
Declaration = dict[str, str | int | float | bool]
_Scaled = TypeVar("_Scaled", Case, Problem)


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
    """Where in the output a failure lies: a small grid of cells, which need not be of one size.

    Batches are laid over each other.
    """

    #: The case that is mapped. It is often larger than the finding's, so as to span several tiles.
    case: str
    #: Where each band of cells starts, and then the output's size.
    row_edges: tuple[int, ...]
    column_edges: tuple[int, ...]
    #: A digit for each cell of each band of rows: 0 if no element is bad, 9 if all are, else their share.
    cells: tuple[str, ...]
    #: The rows and columns of the instance's tile, if it states one.
    tile: tuple[int, ...] | None = None
    #: The row and column at which a write beside the output's elements would lie.
    stray: tuple[int, int] | None = None


class Finding(Struct, frozen=True):
    """An explained failure. `case` is the smallest case that was found to show it."""

    verdict: Verdict
    message: str
    case: str = ""
    #: The command that reruns that case in the foreground.
    repro: str = ""
    map: FailureMap | None = None


def numerics_line(declaration: Declaration) -> str:
    """A declaration as a line of a pack."""
    return f"numerics: {{{', '.join(f'{key}: {value}' for key, value in declaration.items()).lower()}}}"


def with_short_scalars(problem: _Scaled, dtype: DType = DType.f32) -> _Scaled:
    """alpha and beta are held as their dtype holds them. This makes 0.699999988079071 into 0.7 again."""

    def short(value: complex) -> complex:
        real, imaginary = map(dtype.number.shortest, (value.real, value.imag))
        return complex(real, imaginary) if imaginary else real

    alpha, beta = problem.alpha, problem.beta
    return replace(problem, alpha=alpha and short(alpha), beta=beta and short(beta))


def sizes_of(case: Case) -> str:
    """A case's problem as findings state it."""
    values = with_short_scalars(case).problem().items()
    text = " ".join(f"{name}={value}" for name, value in values if len(name) == 1 or value != 1)
    return f"{text.replace('batch=', 'groups=')} group_sizes={case.group_sizes}" if case.group_sizes else text
