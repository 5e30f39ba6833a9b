"""Binding a Triton kernel's parameters to Muster's variables."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

import muster
from muster.errors import unknown
from muster.model.signature import SCALARS, variables_of

#: Triton specialises a kernel on whether each pointer and integer is a multiple of this.
DIVISOR = 16

_INTEGERS = {f"{sign}{bits}": f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}
#: Muster's argument types, as Triton spells them.
_VALUES = _INTEGERS | {"bool": "u1", "f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64"}
#: Triton's floating-point types, by NumPy's or ml_dtypes' names.
_FLOATS = {
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}


def _element_type(dtype: muster.DType) -> str:
    """A complex dtype gives its parts' type, and any other that Triton lacks gives integers that store it."""
    number = dtype.number
    sign = "i" if number.is_integer and number.is_signed else "u"
    return _FLOATS.get(dtype.numpy_name, f"{sign}{max(number.width, 8)}")


#: What a pointer points at.
_ELEMENTS = _VALUES | {str(dtype): _element_type(dtype) for dtype in muster.DType}


class Binding(Struct):
    """One configuration's parameters, both as Triton compiles them and as a pack passes them."""

    signature: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    #: The positions of the parameters that are multiples of DIVISOR.
    multiples: list[int] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)


def bind(
    parameters: Sequence[Any],
    values: Mapping[str, Any],
    divisible: Collection[str],
    contract: muster.Instance,
) -> Binding:
    binding = Binding()
    for position, parameter in enumerate(parameters):
        name = parameter.name
        value = values[name] if name in values else _implied(parameter, contract)
        is_one = type(value) is int and value == 1 and not parameter.do_not_specialize
        if parameter.is_constexpr or value is None or is_one:
            binding.signature[name], binding.constants[name] = "constexpr", value
            continue
        kind, expression = _typed(parameter, value, contract)
        if kind.startswith("*"):
            binding.signature[name] = ("*k" if parameter.is_const else "*") + _ELEMENTS[kind[1:]]
            binding.args.append(f"ptr {expression}")
            is_multiple = dict(contract.align).get(expression, 1) >= DIVISOR
        else:
            binding.signature[name] = _VALUES[kind]
            binding.args.append(f"{kind} {expression}")
            is_multiple = type(value) is int and value % DIVISOR == 0 and kind in _INTEGERS
        if name in divisible:
            if kind not in _INTEGERS:
                raise muster.MusterError(f"divisible: {name} is not an integer; pointers follow `align`")
            whole = expression if expression.isidentifier() else f"({expression})"
            binding.requires.append(f"{whole} % {DIVISOR} == 0")
            is_multiple = True
        if is_multiple and not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment):
            binding.multiples.append(position)
    return binding


def _implied(parameter: Any, contract: muster.Instance) -> Any:
    """The variable that a parameter is named after (`m` for `M`, `a` for `a_ptr`), or its default."""
    variable = parameter.name.lower().removesuffix("_ptr")
    if not parameter.is_constexpr and variable in variables_of(contract.signature):
        return variable
    if parameter.has_default:
        return parameter.default
    wanted = "a constant" if parameter.is_constexpr else "an expression, such as 'out' or 'ld_a'"
    raise muster.MusterError(f"the parameter {parameter.name} has no value; in `args`, give it {wanted}")


def _typed(parameter: Any, value: Any, contract: muster.Instance) -> tuple[str, str]:
    """A value's type, with `*` before a pointer's, and its expression."""
    if not isinstance(value, str | int | float) or not (text := str(value).strip()):
        raise muster.MusterError(f"args: {parameter.name} takes an expression or a number, not {value!r}")
    word, _, rest = text.partition(" ")
    if word.startswith("*") and word[1:] not in _ELEMENTS:
        raise muster.MusterError(f"args: {parameter.name}: " + unknown("dtype", word[1:], _ELEMENTS))
    if rest and (word in _VALUES or word.startswith("*")):
        return word, rest.strip()
    if tensor := contract.computation.by_name.get(text):
        return f"*{tensor.dtype}", text
    if text in dict(contract.signature.buffers):
        return "*u8", text
    if text == "workspace":
        return f"*{contract.signature.acc}", text
    if annotated := [kind for kind, spelling in _VALUES.items() if spelling == parameter.annotation_type]:
        return annotated[0], text
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "f32", text
    if contract.scope.mentions(text).intersection(SCALARS):
        return str(contract.scalars) if str(contract.scalars) in _VALUES else "f32", text
    return "i32", text
