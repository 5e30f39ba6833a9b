"""The groups of an Instance's fields that a table stores together, because instances tend to share them."""

from msgspec import Struct

from muster.model.dtypes import DType
from muster.model.numerics import Numerics


class Tiling(Struct, frozen=True):
    tile: tuple[int, ...] | None
    stages: int | None


class Conditions(Struct, frozen=True):
    requires: tuple[str, ...]
    workspace: str


class Traits(Struct, frozen=True):
    align: tuple[tuple[str, int], ...]
    alias: str | None
    scalars: DType
    split: str
    zeroed: tuple[str, ...]
    deterministic: bool
    numerics: Numerics
