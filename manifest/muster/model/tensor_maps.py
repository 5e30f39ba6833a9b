"""The `tensormap` argument: a descriptor for NVIDIA's tensor memory accelerator (TMA), passed by value.

It is written as an address followed by options that look like calls: `tensormap a, box(64, 128)`. That parses
as one expression, so whatever looks for the names in an argument finds them here too.
"""

import ast
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from muster.errors import Invalid, Unsupported, unknown
from muster.model import expressions
from muster.model.dtypes import parse_dtype
from muster.model.expressions import Scope, Values
from muster.model.signature import Signature
from muster.model.steps import Argument

ALIGNMENT = 64
MAX_RANK = 5
MAX_BOX = 256
MAX_ELEMENT_STRIDE = 8

#: The bytes of each element type, in the order of the driver's CUtensorMapDataType.
DTYPES = {"u8": 1, "u16": 2, "u32": 4, "i32": 4, "u64": 8, "i64": 8, "f16": 2, "f32": 4, "f64": 8}
DTYPES |= {"bf16": 2, "f32_ftz": 4, "tf32": 4, "tf32_ftz": 4}
#: The values that an option may have, each in the order of the driver's enumeration.
CHOICES: dict[str, tuple[Any, ...]] = {
    "interleave": (0, 16, 32),
    "swizzle": (0, 32, 64, 128),
    "l2_promotion": (0, 64, 128, 256),
    "fill": ("zero", "nan"),
}
_LISTS = ("dims", "strides", "box", "element_strides")
_NUMBERS = ("interleave", "swizzle", "l2_promotion")
_OPTIONS = ("dtype", *_LISTS, *_NUMBERS, "fill")
_EXAMPLE = "such as `tensormap a, box(64, 128), swizzle(128)`"


class TensorMap(Struct, frozen=True):
    """What cuTensorMapEncodeTiled takes. Lists start with the innermost dimension; `strides` are bytes."""

    address: int
    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_promotion: int
    fill: str


def parts(text: str) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The address, and the expressions of each option that is given."""
    address, *rest = expressions.split(text)
    options: dict[str, tuple[str, ...]] = {}
    for option in map(expressions.parse, rest):
        if not isinstance(option, ast.Call):
            raise Invalid(f"{ast.unparse(option)!r} is not an option of a tensor map, {_EXAMPLE}")
        if (name := ast.unparse(option.func).lower()) not in _OPTIONS:
            raise Invalid(unknown("tensor map option", name, _OPTIONS))
        if name in options:
            raise Invalid(f"the tensor map has `{name}` twice")
        options[name] = tuple(map(ast.unparse, option.args))
    return address, options


def read(text: str, expression: Callable[[str], str], signature: Signature) -> Argument:
    """The argument with every option spelt out. `expression` checks one expression."""
    try:
        expressions.parse(text)
    except Invalid as error:
        raise Invalid(f"{error}. A tensor map is an address and options, {_EXAMPLE}") from None
    address, given = parts(text)
    if not 1 <= (rank := len(given.get("box", ()))) <= MAX_RANK:
        raise Invalid(f"a tensor map needs a `box` of 1 to {MAX_RANK} sizes, {_EXAMPLE}")
    options = {"element_strides": ("1",) * rank, "fill": ("zero",), **dict.fromkeys(_NUMBERS, ("0",))}
    options |= {"strides": ()} if rank == 1 else {}
    options |= _derived(signature, address, rank, given) | given
    written = [expression(address)]
    for name in _OPTIONS:
        if name not in options:
            raise Invalid(f"this tensor map needs `{name}`, which cannot be derived from {address}")
        count = {"strides": rank - 1}.get(name, rank if name in _LISTS else 1)
        if len(texts := options[name]) != count:
            raise Invalid(f"with a box of {rank} sizes `{name}` takes {count}, not {len(texts)}")
        if name == "dtype":
            texts = (repr(_dtype(texts[0])),)
        elif name == "fill":
            if (word := _word(texts[0])) not in CHOICES[name]:
                raise Invalid(unknown("fill", word, CHOICES[name]))
            texts = (repr(word),)
        else:
            texts = tuple(map(expression, texts))
        written.append(f"{name}({', '.join(texts)})")
    return Argument("tensormap", ", ".join(written))


def _word(text: str) -> str:
    return text.strip("'").lower()


def _dtype(text: str) -> str:
    """The driver's type for one of its own or of Muster's. It moves a type that it lacks as integers."""
    if (word := _word(text).replace("uint", "u").replace("int64", "i64")) in DTYPES:
        return word
    try:
        dtype = parse_dtype(word)
    except Invalid:
        raise Invalid(unknown("tensor map dtype", word, DTYPES)) from None
    return str(dtype) if dtype in DTYPES else f"u{min(max(dtype.bits, 8), 64)}"


def _derived(
    signature: Signature, address: str, rank: int, given: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """What follows from an operand, whose dimensions are a line, the lines and the batch."""
    if not (tensor := signature.computation.by_name.get(address)):
        return {}
    geometry, bits = tensor.geometry, tensor.dtype.bits
    dtype = _dtype((given.get("dtype") or (str(tensor.dtype),))[0])

    def in_units(elements: str, size: int) -> str:
        if bits < 8 * size:
            return f"{elements} / {8 * size // bits}"
        return elements if bits == 8 * size else f"{elements} * {bits // 8 // size}"

    lines = [(geometry.lines, geometry.ld)] if tensor.has_ld else []
    outer = [*lines, *[(geometry.planes, geometry.stride)] * tensor.has_batches][: rank - 1]
    if len(outer) < rank - 1:
        return {"dtype": (dtype,)}
    return {
        "dtype": (dtype,),
        "dims": (in_units(geometry.length, DTYPES[dtype]), *(count for count, _ in outer)),
        "strides": tuple(in_units(stride, 1) for _, stride in outer),
    }


def compile_map(text: str, scope: Scope) -> Callable[[Values], TensorMap]:
    """A function that describes the map for a problem, or raises Unsupported if the driver would refuse."""
    address, options = parts(text)
    dtype, fill = _word(options["dtype"][0]), _word(options["fill"][0])
    lists = [(name, scope.compile(*options[name])) for name in _LISTS]
    numbers = scope.compile(address, *(options[name][0] for name in _NUMBERS))

    def describe(values: Values) -> TensorMap:
        try:
            pointer, interleave, swizzle, promotion = _whole("address and options", numbers(values))
            dims, strides, box, steps = [_whole(name, evaluate(values)) for name, evaluate in lists]
            described = TensorMap(
                pointer, dtype, dims, strides, box, steps, interleave, swizzle, promotion, fill
            )
            _check_box(described)
            _check_tensor(described)
        except Unsupported as reason:
            raise Unsupported(f"the tensor map of {address}: {reason}") from None
        return described

    return describe


def constant_fault(text: str, scope: Scope) -> str | None:
    """Why the driver would refuse a map whatever the problem, as far as its constants tell."""
    address, options = parts(text)
    if scope.mentions(*(text for name in ("box", "element_strides", *_NUMBERS) for text in options[name])):
        return None
    rank = len(options["box"])
    options |= {"dims": ("1",) * rank, "strides": ("0",) * (rank - 1)}
    harmless = ", ".join(["0", *(f"{name}({', '.join(texts)})" for name, texts in options.items())])
    try:
        compile_map(harmless, scope)({})
    except Unsupported as reason:
        return f"the tensor map of {address}: {str(reason).partition(': ')[2]}"
    except expressions.EVALUATION_ERRORS:
        pass
    return None


def _whole(name: str, values: tuple[Any, ...]) -> tuple[int, ...]:
    if (whole := tuple(map(int, values))) != values:
        raise Unsupported(f"its {name}, {values}, are not whole numbers")
    return whole


def _check_box(described: TensorMap) -> None:
    for name, choices in CHOICES.items():
        if getattr(described, name) not in choices:
            allowed = ", ".join(map(str, choices))
            raise Unsupported(f"{name} is {getattr(described, name)}, and must be one of {allowed}")
    for name, most in (("box", MAX_BOX), ("element_strides", MAX_ELEMENT_STRIDE)):
        if not 1 <= min(sizes := getattr(described, name)) <= max(sizes) <= most:
            raise Unsupported(f"{name} is {sizes}, and each must be from 1 to {most}")
    line = described.box[0] * DTYPES[described.dtype]
    if not described.interleave and line % 16:
        raise Unsupported(f"a line of the box is {line} bytes, not a multiple of 16")
    if not described.interleave and 0 < described.swizzle < line:
        raise Unsupported(f"a line of the box is {line} bytes, more than the swizzle's {described.swizzle}")
    if described.interleave and len(described.box) < 3:
        raise Unsupported("interleaving needs at least three dimensions")
    if described.interleave == 32 and described.swizzle != 32:
        raise Unsupported("interleave(32) needs swizzle(32)")
    if described.fill == "nan" and "f" not in described.dtype:
        raise Unsupported(f"{described.dtype} cannot be filled with NaN")


def _check_tensor(described: TensorMap) -> None:
    unit = max(described.interleave, 16)
    if described.address % unit or not 0 <= described.address < 2**64:
        raise Unsupported(f"its address is not aligned to {unit} bytes")
    if not 1 <= min(described.dims) <= max(described.dims) <= 2**31:
        raise Unsupported(f"dims is {described.dims}, and each must be from 1 to 2**31")
    for stride in described.strides:
        if stride % unit or not 0 <= stride < 2**40:
            raise Unsupported(f"a stride of {stride} bytes is not a multiple of {unit} below 2**40")
