"""How a factor's stored numbers stand for its values: (stored - zero) * scale + offset."""

from typing import Any

from msgspec import Struct

from muster.model.dtypes import Operand

#: The parts that may be matrices with an element for each block, in the order of their tensors.
PARTS = ("scale", "zero", "offset")


class Quantization(Struct, frozen=True):
    scale: Operand | None = None
    zero: Operand | int | None = None
    offset: Operand | None = None
    #: The rows and columns of a block. A size's name stands for its whole axis.
    block: tuple[int | str, int | str] = (1, 1)

    @property
    def matrices(self) -> dict[str, Operand]:
        return {part: value for part in PARTS if isinstance(value := getattr(self, part), Operand)}

    @property
    def constant_zero(self) -> int:
        return self.zero if isinstance(self.zero, int) else 0

    @property
    def is_shifted(self) -> bool:
        """Whether a stored 0 may stand for another value."""
        return bool(self.zero or self.offset)

    @property
    def block_sizes(self) -> tuple[int, int]:
        """As `block`, with 0 for a whole axis."""
        rows, columns = (0 if isinstance(size, str) else size for size in self.block)
        return rows, columns

    def blocks_along(self, rows: str, columns: str) -> tuple[str, ...]:
        """The expressions for the number of blocks along each axis."""
        return tuple(
            "1" if not size or axis == "1" else axis if size == 1 else f"cdiv({axis}, {size})"
            for axis, size in zip((rows, columns), self.block_sizes, strict=True)
        )

    def written(self) -> dict[str, Any]:
        """As a pack has it."""
        parts = {part: value for part in PARTS if (value := getattr(self, part))}
        texts = {part: value if isinstance(value, int) else str(value) for part, value in parts.items()}
        return texts | ({"block": list(self.block)} if self.matrices else {})
