"""Reading the parts of an instance from the keys that a pack gives it."""

import math
import re
from collections.abc import Mapping
from typing import Any

from muster.errors import Invalid, under, unknown
from muster.files import fields
from muster.files.fields import Fields
from muster.model import epilogues, expressions
from muster.model.dtypes import DType, Layout, Operand, parse_dtype, parse_operand
from muster.model.expressions import Definitions, Scope, scope_of
from muster.model.numerics import (
    Numerics,
    check_accumulator,
    default_function_error,
    default_scalars,
    parse_signed_dtype,
)
from muster.model.operations import Operation
from muster.model.signature import DEFAULT_ALIGN, SCALARS, Signature, variables_of
from muster.packs.steps import StepReader
from muster.tables import lets
from muster.tables.parts import Conditions, Tiling, Traits

KEYS = (
    *("name", "matrix", "exclude", "let", "op", "target", "a", "b", "ds", "out", "acc", "epilogue", "tile"),
    *("stages", "requires", "align", "alias", "scalars", "split", "workspace", "zeroed", "deterministic"),
    *("numerics", "launch"),
)
MAX_DS = 8
MAX_ALIGN = 4096
MAX_TILE = 65536
MAX_STAGES = 64


def check_definitions(definitions: Definitions, signature: Signature) -> None:
    variables = variables_of(signature)
    with under("let"):
        scope = scope_of(definitions)
    for name, _ in definitions:
        with under("let", name):
            for stranger in sorted(scope.mentions(name) - variables - {"acc"}):
                raise Invalid(unknown("name", stranger, [*variables, *scope.definitions]))


def read_tiling(entry: Fields, definitions: Definitions) -> Tiling:
    scope = scope_of(definitions)
    return Tiling(
        entry.get("tile", lambda value: _tile(value, scope), None),
        entry.get("stages", lambda value: _count(value, scope, MAX_STAGES, least=0), None),
    )


def read_conditions(entry: Fields, definitions: Definitions, signature: Signature) -> Conditions:
    expression = StepReader(scope_of(definitions), signature).expression
    return Conditions(
        entry.get("requires", fields.each(expression), ()), entry.get("workspace", expression, "0")
    )


def read_traits(entry: Fields, definitions: Definitions, signature: Signature) -> Traits:
    scope = scope_of(definitions)
    entry.values = {"align": DEFAULT_ALIGN, "numerics": {}} | entry.values
    split = entry.get("split", fields.one_of("split", ("none", "atomic", "workspace")), "none")
    alias = entry.get("alias", lambda value: _alias(value, signature), None)
    zeroed = entry.get("zeroed", fields.each(fields.one_of("buffer", ("out", "workspace"))), ())
    if alias and "out" in zeroed:
        raise Invalid(f"out cannot be cleared, because it shares its buffer with {alias}", "zeroed")
    return Traits(
        align=entry.need("align", lambda value: _align(value, signature, scope)),
        alias=alias,
        scalars=entry.get("scalars", parse_signed_dtype, default_scalars(signature.acc)),
        split=split,
        zeroed=tuple(sorted(set(zeroed))),
        deterministic=entry.get("deterministic", fields.boolean, split != "atomic"),
        numerics=entry.need("numerics", lambda value: read_numerics(value, signature.acc, scope)),
    )


def read_operation(value: Any, operations: Mapping[str, Operation]) -> Operation:
    name = fields.text(value)
    return operations[name if name in operations else fields.one_of("op", operations)(name)]


def _operand(value: Any) -> Operand:
    if isinstance(value, Mapping) and len(value) == 1:  # How YAML reads `[f16: row]`.
        value = "{}:{}".format(*next(iter(value.items())))
    return parse_operand(str(value) if isinstance(value, Operand) else fields.text(value))


def _matrix(value: Any) -> Operand:
    if (operand := _operand(value)).layout not in (Layout.row, Layout.col):
        raise Invalid(f"only ds can be {operand.layout}; write row or col")
    return operand


def read_signature(entry: Fields, definitions: Definitions, operations: Mapping[str, Operation]) -> Signature:
    operation = entry.need("op", lambda value: read_operation(value, operations))
    if len(operation.inputs) == 1 and "b" in entry:
        raise Invalid(f"{operation.name} has no b; write `b: null` to drop an inherited one", "b")
    signature = Signature(
        operation,
        entry.need("a", _matrix),
        entry.need("b", _matrix) if len(operation.inputs) == 2 else None,
        entry.get("ds", fields.each(_operand), ()),
        entry.need("out", _matrix),
        entry.need("acc", parse_dtype),
        entry.get("epilogue", lambda value: epilogues.canonical(fields.text(value), definitions), "identity"),
    )
    if len(signature.ds) > MAX_DS:
        raise Invalid(f"{len(signature.ds)} ds are past the limit of {MAX_DS}", "ds")
    known = ["acc", *SCALARS, *(f"d{index}" for index in range(len(signature.ds)))]
    for name in sorted(epilogues.variables(signature.epilogue).difference(known)):
        if re.fullmatch(r"d\d+", name):
            raise Invalid(f"{signature.epilogue} reads {name}, which `ds` does not list", "epilogue")
        raise Invalid(unknown("name", name, known), "epilogue")
    _check_kinds(signature)
    return signature


def _check_kinds(signature: Signature) -> None:
    check_accumulator(signature.acc, [factor.dtype for factor in signature.computation.factors])
    if signature.acc.parts == 2 or any(operand.dtype.parts == 2 for operand in signature.operands.values()):
        if not signature.acc.parts == signature.out.dtype.parts == 2:
            raise Invalid("with complex values, acc and out must both be complex, such as cf32", "acc")
        for instruction, _ in epilogues.program(signature.epilogue):
            if instruction not in epilogues.COMPLEX_INSTRUCTIONS:
                raise Invalid("a complex epilogue has only +, - and *", "epilogue")


def _count(value: Any, scope: Scope, most: int, least: int = 1) -> int:
    text = fields.text(value)
    if (number := lets.constant(scope.definitions.get(text, text))) is None:
        number = scope.evaluate(text, {})
    if not isinstance(number, int | float) or not least <= number <= most or number != int(number):
        raise Invalid(f"expected a whole number from {least} to {most}, not {number!r}")
    return int(number)


def _tile(value: Any, scope: Scope) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        text = fields.text(value)
        value = (
            re.split(" *[x×X] *", text)
            if re.fullmatch(r"\d+( *[x×X] *\d+)+", text)
            else expressions.split(text)
        )
    sizes = fields.each(lambda item: _count(item, scope, MAX_TILE))(value)
    if not 1 <= len(sizes) <= 3:
        raise Invalid(f"expected the tile's m, n and k, not {len(sizes)} values")
    return (*sizes, 1, 1)[:3]


def _align(value: Any, signature: Signature, scope: Scope) -> tuple[tuple[str, int], ...]:
    def one(item: Any) -> int:
        if (size := _count(item, scope, MAX_ALIGN)).bit_count() != 1:
            raise Invalid(f"an alignment is a power of two, not {size}")
        return size

    buffers = [*signature.operands, "workspace"]
    if isinstance(value, list | tuple):
        if len(value) != len(signature.operands):
            raise Invalid(f"expected one number, or one each for {', '.join(signature.operands)}")
        return (*zip(signature.operands, fields.each(one)(value), strict=True), ("workspace", DEFAULT_ALIGN))
    if isinstance(value, Mapping):
        given = Fields(value, [*buffers, "ds"])
        for_ds = given.get("ds", one, DEFAULT_ALIGN)
        return tuple(
            (name, given.get(name, one, for_ds if name[0] == "d" else DEFAULT_ALIGN)) for name in buffers
        )
    return tuple(dict.fromkeys(buffers, one(value)).items())


def _alias(value: Any, signature: Signature) -> str | None:
    inputs = [name for name in signature.operands if name != "out"]
    name = Fields(value, ("out",)).get("out", fields.one_of("input", inputs), None)
    tensor, out = signature.computation.by_name[name or "out"], signature.computation.output
    if (tensor.operand, tensor.axes) != (out.operand, out.axes):
        raise Invalid(
            f"out can share a buffer only with an input of its own dtype, layout and shape, not {name}"
        )
    return name


def read_numerics(value: Any, acc: DType, scope: Scope) -> Numerics:
    def share(item: Any) -> float:
        number = scope.evaluate(fields.text(item), {})
        if not isinstance(number, int | float) or not (math.isfinite(number) and 0 <= number < 1):
            raise Invalid(f"expected a relative error from 0 to below 1, not {number!r}")
        return float(number)

    given = Fields(value, Numerics.__struct_fields__)
    epilogue_dtype = given.get("epilogue_dtype", parse_signed_dtype, default_scalars(acc))
    return Numerics(
        partial=given.get("partial", parse_signed_dtype if acc.number.is_signed else parse_dtype, acc),
        acc_bits=given.get(
            "acc_bits", lambda item: _count(item, scope, acc.number.precision), acc.number.precision
        ),
        epilogue_dtype=epilogue_dtype,
        function_error=given.get("function_error", share, default_function_error(epilogue_dtype)),
        rounding=given.get("rounding", fields.one_of("rounding", ("nearest", "toward_zero")), "nearest"),
        overflow=given.get("overflow", fields.one_of("overflow", ("wrap", "saturate")), "wrap"),
        flush=given.get("flush", fields.boolean, False),
    )
