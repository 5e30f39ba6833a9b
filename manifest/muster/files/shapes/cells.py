"""What a shape file may call a problem's fields, and how it may write their values."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from muster.errors import Invalid
from muster.model import problems
from muster.model.signature import SCALARS

#: The values that a row gives for some of a problem's fields.
Axes = dict[str, Sequence[Any]]

_SPELLINGS = {
    **{
        size: f"{size} problemsize{size} gemm{size} size{size} {size}size dim{size} {size}dim"
        for size in "mnk"
    },
    "batch": "batch batches batchcount batchsize l",
    "groups": "groups numgroups groupcount",
    "split_k": "splitk splitkslices kbatch",
    "alpha": "alpha epiloguealpha",
    "beta": "beta epiloguebeta",
}
#: The field that each `word` names.
FIELDS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}


@lru_cache(maxsize=4096)
def word(heading: str) -> str:
    """A heading without its case, its punctuation and any remark in brackets."""
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


@lru_cache(maxsize=65536)
def values(name: str, cell: str, separator: str = ",") -> Sequence[Any]:
    try:
        if not cell:
            raise Invalid("the cell is empty; write `any` to let Muster choose")
        return [_scalar(cell)] if name in SCALARS else problems.parse_axis(name, [digits(cell, separator)])
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None


def digits(cell: str, separator: str) -> str:
    """Plain digits for 4,096, 4 096, 4096.0 and 4.096E+03."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell) and cell[-4] != separator:
        raise Invalid(f"{cell!r} is ambiguous; write {cell[:-4]} or {cell[:-4]}000")
    if separator == "," and re.fullmatch(r"0\d\d", cell):
        return cell  # This may be the end of 4,096, split at its comma. The caller refuses it.
    if grouped := re.fullmatch(r"([1-9]\d{0,2}(?:[.,_'\u2019\s]\d{3})+)(?:[.,]00?)?", cell):
        return re.sub(r"\D", "", grouped[1])
    if re.fullmatch(r"\+?\d{1,13}([.,]\d{1,20})?([eE][-+]?\d{1,2})?", cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def _scalar(cell: str) -> complex:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise Invalid(f"{cell!r} is ambiguous; write {cell.replace(',', '.')} or {cell.replace(',', '')}")
    return problems.parse_scalar(cell.replace(",", "."))
