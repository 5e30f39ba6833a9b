"""Reading the parts of an instance from a pack's entry, with the checks that involve several keys."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from muster.errors import Invalid, under, unknown
from muster.files.fields import Fields
from muster.model import epilogues
from muster.model.expressions import Definitions, scope_of
from muster.model.instance import Instance, keys_in
from muster.model.keys import Form, Group, keys_of
from muster.model.numerics import check_accumulator
from muster.model.operations import Operation
from muster.model.outputs import RESULT
from muster.model.signature import Signature, variables_of
from muster.model.tensors import Role
from muster.packs import details, forms, results
from muster.packs.values import Context, read_expression, read_operation
from muster.tables.groups import GROUPS

MAX_DS = 8

#: The keys of an entry that describe one instance.
DECLARED = (*keys_of(Instance), *keys_of(Signature))
#: The names of all the keys that an entry may have.
KEYS = ("matrix", "exclude", *(key.name for key in DECLARED))
#: The names of the keys that are read together. Instances that agree in a part's keys share the result.
PARTS: dict[str, tuple[str, ...]] = {
    "target": ("target",),
    "signature": tuple(key.name for key in keys_of(Signature)),
    **{group: tuple(key.name for key in keys_in(group)) for group in GROUPS},
}
_STEP_KEYS = {key.name: key for key in DECLARED if key.form is Form.steps}


def check_definitions(definitions: Definitions, signature: Signature) -> None:
    variables = variables_of(signature)
    with under("let"):
        scope = scope_of(definitions)
    known = variables | {"acc", "acc0", "acc1", RESULT}
    with suppress(Invalid):
        if scope.mentions(*scope.definitions) <= known:
            return
    for name in scope.definitions:  # Find the definition to blame.
        with under("let", name):
            if others := scope.mentions(name) - known:
                raise Invalid(unknown("name", min(others), [*variables, *scope.definitions]))


def read_group(
    group: Group, entry: Fields, definitions: Definitions, signature: Signature | None = None
) -> Any:
    return GROUPS[group](**forms.read_fields(keys_in(group), entry, Context(definitions, signature)))


def read_traits(entry: Fields, definitions: Definitions, signature: Signature) -> Any:
    traits = read_group("traits", entry, definitions, signature)
    if traits.alias and "out" in traits.zeroed:
        raise Invalid(f"out cannot be cleared, because it shares its buffer with {traits.alias}", "zeroed")
    return traits


def read_steps(name: str, value: Any, context: Context) -> Any:
    """The steps under `launch` or `prepare`."""
    key, buffers = _STEP_KEYS[name], context.signature.buffers
    steps = forms.read_fields([key], Fields({name: value}, [name]), context)[name]
    if name == "prepare" and buffers and not steps:
        raise Invalid("nothing fills these buffers; list the steps that do under `prepare`", "buffers")
    if name == "prepare" and steps and not buffers:
        raise Invalid("these steps have nothing to fill; name it under `buffers`, with its bytes", "prepare")
    return steps


def read_signature(entry: Fields, definitions: Definitions, operations: Mapping[str, Operation]) -> Signature:
    operation = entry.need("op", partial(read_operation, operations=operations))
    if len(operation.inputs) == 1 and "b" in entry:
        raise Invalid(f"{operation.name} has no b; write `b: null` to drop an inherited one", "b")
    context = Context(definitions, operations=operations)
    signature = Signature(**forms.read_fields(keys_of(Signature), entry, context))
    if len(operation.inputs) == 2 and "b" not in entry:
        raise Invalid("the key 'b' is missing")
    if len(signature.ds) > MAX_DS:
        raise Invalid(f"{len(signature.ds)} ds are past the limit of {MAX_DS}", "ds")
    results.check_results(signature)
    details.check_details(signature)
    _check_kinds(signature)
    _check_buffers(signature, definitions)
    return signature


def _check_buffers(signature: Signature, definitions: Definitions) -> None:
    taken = variables_of(replace(signature, buffers=())) if signature.buffers else frozenset()
    for name, size in signature.buffers:
        with under("buffers", name):
            results.check_new_name(name, taken)
            read_expression(size, context := Context(definitions, signature))
            for other in sorted(context.scope.mentions(size) & {*signature.pointers, "stream"}):
                raise Invalid(f"a buffer's size cannot depend on the address {other}")


def _check_kinds(signature: Signature) -> None:
    computation = signature.computation
    summed = [tensor for tensor in computation.inputs if tensor.role in (Role.factor, Role.quantization)]
    check_accumulator(signature.acc, [tensor.dtype for tensor in summed])
    if not signature.acc.number.is_signed and any(own.is_shifted for _, own in signature.quantized):
        raise Invalid(f"{signature.acc} is unsigned, but a zero point makes values negative", "acc")
    if signature.acc.parts == 2 or any(operand.dtype.parts == 2 for operand in signature.operands.values()):
        if not signature.acc.parts == computation.output.dtype.parts == 2:
            raise Invalid("with complex values, acc and out must both be complex, such as cf32", "acc")
        for instruction, _ in epilogues.program(signature.epilogue):
            if instruction not in epilogues.COMPLEX_INSTRUCTIONS:
                raise Invalid("a complex epilogue has only +, - and *", "epilogue")
