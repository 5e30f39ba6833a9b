"""Which variable each of a function's parameters gets."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from msgspec import Struct

from muster import Instance, LoadError
from muster.model.signature import variables_of
from muster.model.tensors import Role

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Arguments(Struct, frozen=True):
    """The names of the variables that a call passes."""

    positional: list[str]
    #: By parameter.
    keywords: dict[str, str]

    @property
    def variables(self) -> list[str]:
        return [*self.positional, *self.keywords.values()]


def arguments_of(function: Callable[..., Any], instance: Instance) -> Arguments:
    """A parameter gets the variable of its name. The others get the remaining inputs. Raises LoadError.

    With `buffers`, a function needs only some of the inputs, so it must name each.
    """
    inputs = [tensor.name for tensor in instance.computation.inputs if tensor.role is not Role.table]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Native functions often have no signature.
        return Arguments(inputs, {})
    variables = {*variables_of(instance.signature), *dict(instance.let)}
    named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} & variables
    left = [] if instance.signature.buffers else [name for name in inputs if name not in named]
    arguments, has_gap = Arguments([], {}), False
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            arguments.positional.extend(left)
            left = []
        elif parameter.name in named or (left and parameter.kind in _POSITIONAL):
            variable = parameter.name if parameter.name in named else left.pop(0)
            if parameter.kind in _POSITIONAL and not has_gap:
                arguments.positional.append(variable)
            else:
                arguments.keywords[parameter.name] = variable
        elif parameter.default is not Parameter.empty:
            has_gap = True
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            raise LoadError(
                f"the function's parameter {parameter.name!r} gets no value: the inputs are "
                f"{', '.join(inputs)}, and no variable has that name"
            )
    if left:
        raise LoadError(f"the function has no parameter for the input {left[0]}")
    return arguments
