"""Readers of the keys that say more of a signature's tensors: `quantized`, `packing` and the like."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from muster.errors import Invalid, under, unknown
from muster.files import fields
from muster.files.fields import Fields
from muster.files.syntax import normal_key
from muster.model import expressions
from muster.model.computation import Computation
from muster.model.dtypes import DType, Layout, Operand, parse_dtype, parse_operand, parse_scale_dtype
from muster.model.expressions import Definitions
from muster.model.packing import MAX_FACTORS, Factor, Packing
from muster.model.quantization import PARTS, Quantization
from muster.model.signature import Signature
from muster.model.sparsity import Sparsity
from muster.model.tensors import Tensor, split_axis
from muster.packs.values import Context, read_count

T = TypeVar("T")

#: The most rows or columns in a block, and in one repetition of a packing.
MAX_BLOCK = 65536
MAX_ZERO = 32768
MAX_BUFFERS = 8

_BLOCK_ADVICE = (
    "A block is rows x columns of the operand, where a is m x k and b is k x n. Write `block: [1, 128]` for "
    "a scale for each 128 columns of a row, or `block: [k, 1]` for one for each column of b"
)
_PACKING_ADVICE = (
    "Split the rows, then the columns, and order all the factors, outermost first, as in "
    "`(k1 k2:4) (n1 n2:16) -> n1 k1 n2 k2`"
)


def _by_input(read: Callable[[Any], T], value: Any, kind: str, example: str) -> tuple[tuple[str, T], ...]:
    """A mapping's pairs, in the order of their names. A null value drops an inherited one."""
    if isinstance(value, str) or not {*PARTS, "block"}.isdisjoint(map(normal_key, fields.mapping(value))):
        raise Invalid(f"say which {kind} this is for, as in `{{b: {example}}}`")
    given = Fields(value, list(map(normal_key, fields.mapping(value))))
    return tuple((name, given.need(name, read)) for name in sorted(given.values))


def read_inputs(value: Any) -> tuple[str, ...]:
    names = fields.each(fields.text)(value.split(",") if isinstance(value, str) else value)
    return tuple(sorted(set(map(normal_key, names))))


def read_quantizations(value: Any, context: Context) -> tuple[tuple[str, Quantization], ...]:
    pairs = _by_input(partial(_quantization, context), value, "factor", '{scale: "f16:row", block: [32, 1]}')
    return tuple((name, quantization) for name, quantization in pairs if quantization != Quantization())


def _quantization(context: Context, value: Any) -> Quantization:
    entry = Fields(value, (*PARTS, "block"))
    scale = entry.get("scale", partial(_matrix, parse_scale_dtype), None)
    zero = entry.get("zero", partial(_zero, context), None)
    offset = entry.get("offset", partial(_matrix, parse_dtype), None)
    if not Quantization(scale, zero, offset).matrices:
        return Quantization(zero=zero)
    if "block" not in entry:
        raise Invalid(f"the key 'block' is missing. {_BLOCK_ADVICE}")
    return Quantization(scale, zero, offset, entry.need("block", partial(_block, context)))


def _matrix(read_dtype: Callable[[object], DType], value: Any) -> Operand:
    matrix = parse_operand(str(value) if isinstance(value, Operand) else fields.text(value), read_dtype)
    if matrix.layout not in (Layout.row, Layout.col):
        raise Invalid(f"write row or col, and say with `block` what shares an element. {_BLOCK_ADVICE}")
    if matrix.dtype.parts == 2 or matrix.dtype is DType.e2m1:
        raise Invalid(f"a scale, a zero point or an offset cannot be {matrix.dtype}")
    return matrix


def _zero(context: Context, value: Any) -> Operand | int | None:
    if isinstance(value, Operand) or ":" in (text := fields.text(value)):
        return _matrix(parse_dtype, value)
    try:
        return read_count(text, context, -MAX_ZERO, MAX_ZERO) or None
    except Invalid as error:
        raise Invalid(f'write a whole number, such as 8, or a matrix, such as "u4:row": {error}') from None


def _block(context: Context, value: Any) -> tuple[int | str, int | str]:
    def size(item: Any) -> int | str:
        name = fields.text(item).lower()
        return name if name in ("m", "n", "k") else read_count(item, context, 1, MAX_BLOCK)

    try:
        if not isinstance(value, list | tuple):
            found = re.fullmatch(r"(\d+|[mnk]) *[x×] *(\d+|[mnk])", text := fields.text(value), re.IGNORECASE)
            value = found.groups() if found else expressions.split(text)
        if len(value) != 2:
            raise Invalid(f"expected two sizes, not {len(value)}")
        return size(value[0]), size(value[1])
    except Invalid as error:
        raise Invalid(f"{error}. {_BLOCK_ADVICE}") from None


def read_packings(value: Any, context: Context) -> tuple[tuple[str, Packing], ...]:
    def one(item: Any) -> Packing:
        try:
            return _packing(context, fields.text(item))
        except Invalid as error:
            raise Invalid(f"{error}. {_PACKING_ADVICE}") from None

    return _by_input(one, value, "input", '"(k1 k2:4) n -> k1 n k2"')


def _packing(context: Context, text: str) -> Packing:
    if len(text) > expressions.MAX_LENGTH:
        raise Invalid(f"a packing is past the limit of {expressions.MAX_LENGTH:,} characters")
    tidy = " ".join(text.replace(",", " ").replace("=", ":").replace("→", "->").split())
    left, arrow, right = tidy.replace(" :", ":").replace(": ", ":").partition("->")
    if not arrow:
        raise Invalid(f"{text!r} has no ->")
    sides = re.findall(r"\([^()]*\)|[^\s()]+|[()]", left)
    if len(sides) != 2 or "(" in sides or ")" in sides:
        raise Invalid(
            f"the left side, {left.strip()!r}, must have one term for the rows and one for the columns"
        )
    rows, columns = (_factors(context, side) for side in sides)
    names, order = [name for name, _ in (*rows, *columns)], re.findall(r"[^\s()]+", right)
    if len(names) > MAX_FACTORS:
        raise Invalid(f"{len(names)} factors are past the limit of {MAX_FACTORS}")
    for side, own in (("left", names), ("right", order)):
        for name in (name for name, count in Counter(own).items() if count > 1):
            raise Invalid(f"the {side} side has {name} twice")
    for name in (name for name in order if name not in names):
        raise Invalid(f"the right side has {name!r}, but the factors are {', '.join(names)}")
    for name in (name for name in names if name not in order):
        raise Invalid(f"the right side lacks {name}")
    if max((packing := Packing(rows, columns, tuple(order))).multiples) > MAX_BLOCK:
        raise Invalid(f"the factors of one axis are past the limit of {MAX_BLOCK:,} in all")
    return packing


def _factors(context: Context, side: str) -> tuple[Factor, ...]:
    factors = []
    for word in side.strip("()").split():
        name, colon, size = word.partition(":")
        if not (name.isascii() and name.isidentifier()) or (colon and not size):
            raise Invalid(f"{word!r} is not a factor, which is a name or name:size")
        factors.append((name, read_count(size, context, 1, MAX_BLOCK) if colon else 0))
    if sum(not size for _, size in factors) != 1:
        raise Invalid(
            f"in {side}, exactly one factor must have no size, since that one follows from the problem"
        )
    return tuple(factors)


def read_sparsities(value: Any) -> tuple[tuple[str, Sparsity], ...]:
    def one(item: Any) -> Sparsity:
        if (text := re.sub(r"\s", "", fields.text(item))) not in list(Sparsity):
            raise Invalid(f'expected "2:4", "1:2" or "4:8", in quotes, not {item!r}')
        return Sparsity(text)

    return _by_input(one, value, "factor", '"2:4"')


def read_buffer_sizes(value: Any) -> Definitions:
    """The expressions are checked later, once all the variables are known."""
    if len(sizes := fields.named(fields.expression)(value)) > MAX_BUFFERS:
        raise Invalid(f"{len(sizes)} buffers are past the limit of {MAX_BUFFERS}")
    return tuple(sorted(sizes.items()))


def check_details(signature: Signature) -> None:
    """Hold the keys against the tensors that they name."""
    computation = signature.computation
    factors = [tensor.name for tensor in computation.factors]
    inputs = [tensor.name for tensor in computation.inputs if tensor not in computation.tables]
    _check_names("quantized", dict(signature.quantized), "factor", factors)
    _check_names("sparse", dict(signature.sparse), "factor", factors)
    _check_names("packing", dict(signature.packing), "input", inputs)
    _check_names("broadcast", signature.broadcast, "input", inputs)
    _check_names("zero_padded", signature.zero_padded, "input", inputs)
    for tensor in computation.inputs:
        if tensor.is_zero_padded and not tensor.packing:
            raise Invalid(f"{tensor.name} has no `packing`, so it has no padding to fill", "zero_padded")
        if not tensor.has_batches and len(tensor.axes) > 2:
            raise Invalid(f"{tensor.name} is a stack of matrices, which cannot be broadcast", "broadcast")
        if tensor.packing:
            with under("packing", tensor.name):
                _check_packing(computation.factor_of(tensor), tensor.packing)
        if tensor.quantization:
            with under("quantized", tensor.name):
                _check_quantization(computation, tensor, tensor.quantization)
        if tensor.sparsity:
            with under("sparse", tensor.name):
                _check_sparsity(computation, tensor)


def _check_names(key: str, names: Collection[str], kind: str, known: Collection[str]) -> None:
    for name in (name for name in names if name not in known):
        raise Invalid(unknown(kind, name, known), key, *[name] * isinstance(names, Mapping))


def _check_packing(matrix: Tensor, packing: Packing) -> None:
    """Factors may have any names, but those of the other axis show that a weight was taken to be n x k."""
    rows, columns = matrix.axes[-2:]
    initials = [{name[0].lower() for name, _ in side} for side in (packing.rows, packing.columns)]
    if initials == [{columns}, {rows}]:
        raise Invalid(f"{matrix.name} is {rows} x {columns}, so the factors of {rows} come first on the left")


def _check_quantization(computation: Computation, factor: Tensor, quantization: Quantization) -> None:
    if computation.acc.parts == 2:
        raise Invalid("complex values cannot be quantized")
    for size, axis in zip(quantization.block, factor.axes[-2:], strict=True):
        if isinstance(size, str) and size != split_axis(axis)[0]:
            shape = " x ".join(factor.axes[-2:])
            raise Invalid(
                f"{factor.name} is {shape}, so {size} is in the wrong place. {_BLOCK_ADVICE}", "block"
            )
    number = factor.dtype.number
    if not number.min <= quantization.constant_zero <= number.max:
        raise Invalid(f"{quantization.constant_zero} lies outside the range of {factor.dtype}", "zero")


def _check_sparsity(computation: Computation, factor: Tensor) -> None:
    if computation.operation.summed not in factor.axes[-2:]:
        raise Invalid(f"{computation.operation.name} does not sum along the rows or columns of {factor.name}")
    if factor.quantization and factor.quantization.is_shifted:
        raise Invalid("with a zero point or an offset, a stored 0 is not the value 0, so it cannot be sparse")
