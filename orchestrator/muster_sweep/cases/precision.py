"""What a contract's dtypes and numerics can hold."""

from functools import lru_cache

from muster.model.dtypes import Format
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.cases import epilogue_traits
from muster_sweep.cases.contract import DataContract


def sum_formats(contract: DataContract) -> tuple[Format, Format]:
    return contract.computation.acc.number, contract.numerics.partial.number


@lru_cache(maxsize=4096)
def sum_bits(contract: DataContract) -> int | None:
    """The fraction bits that every partial sum keeps, or None if sums are integers."""
    bits = [number.precision for number in sum_formats(contract) if not number.is_integer]
    if contract.numerics.acc_bits < contract.computation.acc.number.precision:
        bits.append(contract.numerics.acc_bits)
    return min(bits, default=None)


@lru_cache(maxsize=4096)
def sum_limit(contract: DataContract) -> int:
    """Sums of whole numbers are exact, in any order, while their magnitudes add up to no more than this."""
    bits = sum_bits(contract)
    limits = (number.exact_limit for number in sum_formats(contract))
    return min(*limits, 2 << (50 if bits is None else min(bits, 50)))


def rounds_any_sum(contract: DataContract) -> bool:
    """Whether a kernel may scale each term by a number that has many bits, as for a mean or a safe norm."""
    return (
        contract.computation.reduction in (Reduction.mean, Reduction.norm2) and sum_bits(contract) is not None
    )


def sum_max(contract: DataContract) -> float:
    return min(number.max for number in sum_formats(contract))


def finished_formats(contract: DataContract) -> list[Format]:
    """The formats that a finished sum passes through before it is stored."""
    numerics = contract.numerics
    return [dtype.number for dtype in (numerics.sum_dtype, numerics.epilogue_dtype) if dtype]


def working_formats(contract: DataContract) -> list[Format]:
    """All that a kernel computes in, between its inputs' dtypes and its outputs'."""
    operand = contract.numerics.operand_dtype
    return [*sum_formats(contract), *finished_formats(contract), *([operand.number] if operand else [])]


def rounds_bias(contract: DataContract) -> bool:
    """Whether the ds may have joined the sum when it is rounded, as they do before an unfused activation."""
    computation = contract.computation
    has_both = contract.numerics.sum_dtype and computation.epilogue_inputs
    return bool(has_both) and epilogue_traits.has_function(computation.epilogue)


def factor_formats(contract: DataContract, factor: Tensor) -> list[Format]:
    """The formats that a factor's values pass through before they are multiplied."""
    return [dtype.number for dtype in (factor.dtype, contract.numerics.operand_dtype) if dtype]


def least_exponent(contract: DataContract, factor: Tensor) -> int:
    """The exponent of the least value that a floating-point factor holds as a normal number throughout."""
    return max(number.min_exponent for number in factor_formats(contract, factor))


@lru_cache(maxsize=4096)
def scales_of(contract: DataContract) -> tuple[Tensor, ...]:
    """The epilogue's inputs that may be multiplied into the factors or the partial sums."""
    names = epilogue_traits.scales(contract.computation.epilogue)
    return tuple(tensor for tensor in contract.computation.epilogue_inputs if tensor.name in names)


@lru_cache(maxsize=4096)
def block_scales_of(contract: DataContract) -> tuple[Tensor, ...]:
    computation = contract.computation
    return tuple(filter(None, (computation.parts_of(factor).get("scale") for factor in computation.factors)))


@lru_cache(maxsize=4096)
def scalar_units(contract: DataContract, alpha: complex, beta: complex) -> tuple[float, float]:
    """|alpha| and |beta| as multiples of the largest power of two, up to 1, that divides both."""
    used = contract.computation.variables
    scalars = [value if name in used else 1 for name, value in (("alpha", alpha), ("beta", beta))]
    parts = [float(part) for value in scalars for part in (value.real, value.imag)]
    unit = float(min(max(part.as_integer_ratio()[1] for part in parts), 1 << 64))
    return (abs(parts[0]) + abs(parts[1])) * unit, (abs(parts[2]) + abs(parts[3])) * unit
