"""Binding a problem once, and launching it with other pointers each time."""

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from muster.errors import Unsupported
from muster.launch.binding import Stage
from muster.launch.launching import Launcher, with_addresses
from muster.model import expressions, tensor_maps
from muster.model.expressions import Scope, Values
from muster.model.instance import Instance, InstanceStep
from muster.model.steps import CallStep, FunctionStep, KernelStep

#: Queues an instance's steps, given the values of `pointer_names`.
Queue = Callable[[Sequence[int]], None]

_SHIFT = 1 << 20
_BINDINGS_KEPT = 64


def pointer_names(instance: Instance) -> list[str]:
    return [*instance.signature.pointers, "stream"]


def can_patch(instance: Instance, pointers: frozenset[str]) -> bool:
    """Whether an instance does nothing with pointers but add offsets to them and pass them on."""
    scope = instance.scope
    fixed = [*instance.requires, instance.workspace]
    passed: list[str] = []
    for step in instance.steps:
        fixed += [step.when] if step.when else []
        if isinstance(step, InstanceStep | CallStep | FunctionStep):
            passed += step.expressions()
        else:
            for argument in step.args:
                if argument.type == "tensormap":
                    address, options = tensor_maps.parts(argument.value)
                    passed.append(address)
                    fixed += [text for texts in options.values() for text in texts]
                else:
                    (passed if argument.type in ("ptr", "u64", "i64") else fixed).append(argument.value)
        if isinstance(step, KernelStep):
            fixed += [*step.grid, *step.block, step.shared, *(step.cluster or ())]
        if isinstance(step, InstanceStep) and step.callee:
            bound = {name for name, text in step.bindings if scope.mentions(text) & pointers}
            if not can_patch(step.callee, pointers.difference(dict(step.bindings)) | bound):
                return False
    return not scope.mentions(*fixed) & pointers and all(
        _is_offset(expressions.parse(text), scope, pointers) for text in passed
    )


def _is_offset(node: ast.expr, scope: Scope, pointers: frozenset[str], inside: str = "") -> bool:
    """Whether an expression is free of pointers, or is one pointer plus an offset that is free of them."""

    def is_free(part: ast.expr) -> bool:
        return not scope.mentions(ast.unparse(part)) & pointers

    def is_offset(part: ast.expr) -> bool:
        return _is_offset(part, scope, pointers, inside)

    match node:
        case ast.Name(name) if name in scope.definitions and name != inside:
            return _is_offset(expressions.parse(scope.definitions[name]), scope, pointers, name)
        case ast.Name():
            return True
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if is_free(right):
            return is_offset(left)
        case ast.BinOp(left, ast.Add(), right) if is_free(left):
            return is_offset(right)
        case ast.IfExp(test, body, orelse) if is_free(test):
            return is_offset(body) and is_offset(orelse)
    return is_free(node)


def queue_for(
    instance: Instance, launcher: Launcher, values: Values, workspace_size: int, stage: Stage
) -> Queue:
    """Most pointers are patched in. A new value of any other binds the steps again. Raises Unsupported."""
    names, patched = pointer_names(instance), frozenset[str]()
    for name in names:
        if can_patch(instance, patched | {name}):
            patched |= {name}
    first = _patching(launcher, values, names, patched, stage)
    if not (rebound := [index for index, name in enumerate(names) if name not in patched]):
        return first

    @lru_cache(maxsize=_BINDINGS_KEPT)
    def bound_to(*addresses: int) -> Queue:
        own = {**values, **{names[index]: address for index, address in zip(rebound, addresses, strict=True)}}
        if launcher.workspace_size(own) > workspace_size:
            raise Unsupported("the size of its workspace depends on the operands' addresses")
        return _patching(launcher, own, names, patched, stage)

    return lambda pointers: bound_to(*[pointers[index] for index in rebound])(pointers)


def _patching(
    launcher: Launcher, values: Values, names: Sequence[str], patched: frozenset[str], stage: Stage
) -> Queue:
    """A Queue that writes new pointers into arguments that were bound once.

    To find the arguments that hold each pointer, the steps are bound a second time with each pointer shifted
    by a different amount. How far an argument moves then says which pointer it holds.
    """
    shifts = {name: values[name] + _SHIFT * number for number, name in enumerate(names, 1) if name in patched}
    shifted = {**values, **shifts}
    steps: list[tuple[Any, list[Any], list[tuple[int, int, int]]]] = []
    for bound, other in zip(launcher.bind(values, stage), launcher.bind(shifted, stage), strict=True):
        members, slots = with_addresses(bound), []
        for position, (before, after) in enumerate(zip(members, with_addresses(other), strict=True)):
            if before != after:
                index = (after - before) // _SHIFT - 1
                slots.append((position, index, before - values[names[index]]))
        steps.append((launcher.starter(bound, stage), members, slots))

    def queue(pointers: Sequence[int]) -> None:
        for start, members, slots in steps:
            for position, index, offset in slots:
                members[position] = pointers[index] + offset
            start(members, pointers[-1])

    return queue
