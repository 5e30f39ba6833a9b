"""How large a factor's values are, given the fills of its stored numbers, scales, zero points and offsets."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.tensors import Tensor
from muster_sweep.cases.fills import Fill

_ONE = Fill(1, 0)


class Dequantized(Struct, frozen=True):
    """Bounds on the magnitudes in (stored - zero) * scale + offset. Spreads are not counted."""

    stored: Fill
    zero: float
    scale: Fill
    offset: float

    @property
    def unscaled(self) -> float:
        return self.stored.largest + self.zero

    @property
    def largest(self) -> float:
        return self.unscaled * self.scale.largest + self.offset

    @property
    def exponent(self) -> int:
        """In the exact probes, every value is a whole multiple of 2 to this power."""
        return self.stored.exponent + self.scale.exponent

    @property
    def units(self) -> float:
        return self.largest * 2.0**-self.exponent

    @property
    def significand(self) -> float:
        """A dtype that is exact up to this holds every step of the dequantisation, in the exact probes."""
        if self.offset:
            return self.units
        # Stored numbers lie around a constant zero point, so their difference from it is smaller than they.
        difference = self.stored.largest if self.stored.centre else self.unscaled
        return difference * 2.0**-self.stored.exponent * (self.scale.low + self.scale.mask)

    @property
    def centred(self) -> "Dequantized":
        """What a kernel works on once it has subtracted the constant zero point, in the exact probes."""
        return replace(self, stored=replace(self.stored, centre=0), zero=0) if self.stored.centre else self


def dequantized(computation: Computation, fills: Mapping[str, Fill | None], factor: Tensor) -> Dequantized:
    stored = fills[factor.name]
    assert stored
    if not factor.quantization:
        return Dequantized(stored, 0, _ONE, 0)
    parts = {part: fills[tensor.name] for part, tensor in computation.parts_of(factor).items()}
    zero, offset = (fill.largest if (fill := parts.get(part)) else 0 for part in ("zero", "offset"))
    return Dequantized(
        stored, zero + abs(factor.quantization.constant_zero), parts.get("scale") or _ONE, offset
    )


def is_shifted(factor: Tensor) -> bool:
    """Whether a stored 0 may stand for another value."""
    return bool(factor.quantization and factor.quantization.is_shifted)


def addends(factor: Tensor) -> int:
    """Into how many addends a kernel may multiply a factor's value out."""
    quantization = factor.quantization
    return 1 + bool(quantization.zero) + bool(quantization.offset) if quantization else 1
