"""The variables that an instance takes as arguments, which are all that a sweep varies."""

from muster.model.instance import Instance, InstanceStep, Step
from muster.model.keys import expressions_in
from muster.model.signature import SCALARS
from muster.model.steps import FunctionStep
from muster.model.tensors import Role


def runtime_parameters(instance: Instance) -> frozenset[str]:
    """The variables that an instance's steps mention, directly, through `let` or through another instance."""
    direct = [_mentioned(instance, step) for step in instance.steps]
    taken = [own | _inherited(instance, step) for own, step in zip(direct, instance.steps, strict=True)]
    result = set[str]().union(*direct)
    for name in set[str]().union(*taken) - result:
        # Only a callee takes this one. It counts if varying it keeps all the steps consistent.
        if name in SCALARS:
            counts = name in instance.computation.variables
        elif name.startswith(("ld_", "stride_")):
            counts = all(name in step for step in taken if name.partition("_")[2] in step)
        else:
            counts = all(name in step for step in taken)
        if counts:
            result.add(name)
    if instance.signature.groups:  # Its tables tell it how many groups there are, if no argument does.
        result.add("batch")
    if instance.alias:
        for prefix in ("ld_", "stride_"):
            pair = {prefix + "out", prefix + instance.alias}
            if pair & result:
                result |= pair
    return frozenset(result)


def _mentioned(instance: Instance, step: Step) -> frozenset[str]:
    """A function's arrays carry their pointers and strides, and it takes the scalars of its epilogue."""
    named = instance.scope.mentions(*expressions_in(step))
    if not isinstance(step, FunctionStep):
        return frozenset(named)
    tensors, is_batched = (
        instance.tensors,
        step.batched or "batch" in named or bool(instance.signature.groups),
    )
    taken = {*named, *(t.name for t in tensors if t.role is not Role.table), *["batch"] * is_batched}
    taken.update(name for name in SCALARS if name in instance.computation.variables)
    if not step.contiguous and step.arrays != "jax":  # JAX's arrays have no strides.
        taken.update(tensor.geometry.ld for tensor in tensors if not tensor.packing)
        taken.update(tensor.geometry.stride for tensor in tensors if is_batched or len(tensor.axes) > 2)
    return frozenset(taken)


def passed_on(caller: Instance, step: InstanceStep) -> dict[str, str]:
    """The callee's pointers that are the caller's own operands, and so keep those operands' strides."""
    assert step.callee
    bindings = dict(step.bindings)
    pairs = ((name, bindings.get(name, name)) for name in step.callee.computation.by_name)
    return {name: source for name, source in pairs if source in caller.computation.by_name}


def _inherited(caller: Instance, step: Step) -> frozenset[str]:
    if not isinstance(step, InstanceStep) or not step.callee:
        return frozenset()
    operands = passed_on(caller, step)
    inherited = set()
    for name in runtime_parameters(step.callee).difference(dict(step.bindings)):
        prefix, _, operand = name.partition("_")
        if prefix not in ("ld", "stride"):
            inherited.add(name)
        elif operand in operands:
            inherited.add(f"{prefix}_{operands[operand]}")
    return frozenset(inherited)
