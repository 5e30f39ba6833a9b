"""Reading an AITER tree: `hsa/TARGET/FAMILY/` holds code objects, and a CSV with a row for each."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import muster


@dataclass(frozen=True)
class Kernel:
    target: str
    module: Path
    symbol: str
    tile_m: int
    tile_n: int
    #: Whether it takes b as `shuffle_weight` lays it out.
    is_preshuffled: bool = True
    splits_k: bool = False
    takes_bias: bool = False


def hsa_folder(tree: Path) -> Path:
    """The `hsa` folder of a checkout or of an installed package, or the folder itself."""
    for folder in (tree / "hsa", tree):
        if any(folder.glob("gfx*/")):
            return folder.resolve()
    raise muster.MusterError(f"{tree} is no AITER tree: it has no folder such as hsa/gfx942")


def installed() -> Path:
    """A wheel keeps `hsa` in the package `aiter_meta`, and an editable install beside the package `aiter`."""
    for package, level in (("aiter_meta", 0), ("aiter", 1)):
        found = find_spec(package)
        if found and found.origin and (folder := Path(found.origin).parents[level] / "hsa").is_dir():
            return hsa_folder(folder)
    raise muster.Unavailable("AITER is not installed; `muster aiter DIR` makes a pack from a checkout")


def kernels_in(table: Path) -> Iterator[Kernel]:
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = csv.reader(file)
        rows = (cells for line in lines if any(cells := [cell.strip() for cell in line]))
        header = [_plain(name) for name in next(rows, [])]
        for cells in rows:
            try:
                yield _kernel(table, dict(zip(header, cells, strict=False)))
            except ValueError as error:
                raise muster.MusterError(f"{table}:{lines.line_num}: {error}") from None


def _plain(column: str) -> str:
    """The families spell one column as tileM, tile_m and tile_M."""
    return column.lower().replace("_", "")


def _kernel(table: Path, row: Mapping[str, str]) -> Kernel:
    def text(column: str) -> str:
        if value := row.get(_plain(column)):
            return value
        raise ValueError(f"the row has no {column}; columns are separated by commas, under a header")

    def number(column: str) -> int:
        if not text(column).isdecimal():
            raise ValueError(f"{column} is {text(column)!r}, which is not a whole number")
        return int(text(column))

    if "tn" in row and not number("tn"):
        raise ValueError("tn is 0, and only the layout tn is known")
    return Kernel(
        target=table.parents[1].name,
        module=table.parent / text("co_name"),
        symbol=text("knl_name"),
        tile_m=number("tile_m"),
        tile_n=number("tile_n"),
        is_preshuffled=bool(number("bpreshuffle")),
        splits_k=bool(number("splitK")),
        takes_bias="bias" in row and bool(number("bias")),
    )
