"""Binding an instance's steps to a problem: which steps run, with what geometry and arguments."""

import struct
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any

from msgspec import Struct

from muster.devices.context import Launch, LoadError
from muster.errors import Unsupported
from muster.model import arguments, tensor_maps
from muster.model.dtypes import DType
from muster.model.expressions import EVALUATION_ERRORS, Definitions, Evaluator, Scope, Values, scope_of, used
from muster.model.groups import explicit_sizes, parse_group_sizes
from muster.model.instance import Instance, InstanceStep, Step
from muster.model.parameters import passed_on, runtime_parameters
from muster.model.problems import NOMINAL_POINTER, Problem, least_count, nominal_values
from muster.model.signature import COUNTS, SCALARS
from muster.model.steps import Argument, CallStep, FunctionStep, KernelStep, LibraryStep
from muster.model.targets import grid_limits

#: Gives the address of a copy of a scalar's bytes, for `ptr alpha`.
ScalarAddress = Callable[[bytes], int]

_PACK_SIZES = {count: struct.Struct(f"<{count}I").pack for count in (7, 10)}
#: No target has a lower limit on the blocks along an axis.
_ALWAYS_LAUNCHED = 65_535


class Stage(IntEnum):
    """Which of an instance's steps are meant."""

    prepare = auto()
    launch = auto()
    both = auto()


class BoundStep(Struct):
    """A step that is ready to run. `values` are what `struct` or the callable takes, or tensor maps."""

    step: KernelStep | LibraryStep | CallStep | FunctionStep
    values: tuple[Any, ...]
    launch: Launch | None = None


@lru_cache(maxsize=16384)
def _compile(definitions: Definitions, texts: tuple[str, ...]) -> Evaluator:
    return scope_of(definitions).compile(*texts)


def _compiled(let: Mapping[str, str], *texts: str) -> Evaluator:
    """Instances that agree in the definitions that the expressions use share what is compiled."""
    return _compile(used(let, texts), texts)


def _bytes(what: str, evaluate: Evaluator, values: Values) -> int:
    try:
        return int(arguments.members_of("u64", evaluate(values)[0])[0])
    except EVALUATION_ERRORS as error:
        raise LoadError(f"{what} is not a whole number of bytes: {error}") from None


def buffer_sizes(buffers: Definitions, let: Definitions, values: Values) -> dict[str, int]:
    """The bytes of each buffer that `prepare` fills. Raises LoadError."""
    return {name: _bytes(f"the size of {name}", _compile(let, (size,)), values) for name, size in buffers}


class Binder:
    """An instance's expressions, compiled once for many problems."""

    def __init__(self, instance: Instance, scalar_address: ScalarAddress = lambda _: NOMINAL_POINTER) -> None:
        let = dict(instance.let)
        self._requires = [
            (text, _compiled(let, text)) for text in (*instance.computation.requires, *instance.requires)
        ]
        self._workspace = _compiled(let, instance.workspace)
        self._buffers, self._let = instance.signature.buffers, instance.let
        steps = [
            (step.when and _compiled(let, step.when), _step_binder(instance, let, step, scalar_address))
            for step in instance.steps
        ]
        count = len(instance.prepare)
        self._steps = {Stage.prepare: steps[:count], Stage.launch: steps[count:], Stage.both: steps}

    def check_requires(self, values: Values) -> None:
        for text, holds in self._requires:
            try:
                if not holds(values)[0]:
                    raise Unsupported(f"requires {text}")
            except EVALUATION_ERRORS as error:
                raise Unsupported(f"requires {text} ({error})") from None

    def workspace_size(self, values: Values) -> int:
        return _bytes("`workspace`", self._workspace, values)

    def buffer_sizes(self, values: Values) -> dict[str, int]:
        return buffer_sizes(self._buffers, self._let, values)

    def bind(self, values: Values, stage: Stage = Stage.both) -> list[BoundStep]:
        """Raises Unsupported if the instance cannot run the problem, or LoadError for an unsound step."""
        self.check_requires(values)
        bound: list[BoundStep] = []
        try:
            for when, bind in self._steps[stage]:
                if not when or when(values)[0]:
                    bound += bind(values)
        except EVALUATION_ERRORS as error:
            raise LoadError(f"an expression in a step cannot be evaluated: {error}") from None
        return bound


def _step_binder(
    instance: Instance, let: Mapping[str, str], step: Step, address: ScalarAddress
) -> Callable[[Values], list[BoundStep]]:
    if isinstance(step, InstanceStep):
        return _callee_binder(instance, let, step, address)
    if isinstance(step, FunctionStep):
        return lambda values: [BoundStep(step, (id(instance), values))]
    if isinstance(step, CallStep):
        uses = _compiled(let, *step.uses)
        return lambda values: [BoundStep(step, uses(values))]
    convert = _converter(step.args, used(let, tuple([a.value for a in step.args])), instance.scalars)
    if isinstance(step, LibraryStep):
        return lambda values: [BoundStep(step, convert(values, address))]
    texts = (*step.grid, *step.block, step.shared, *(step.cluster or ()))
    geometry = _compiled(let, *texts)
    pack = _PACK_SIZES[len(texts)]

    def bind(values: Values) -> list[BoundStep]:
        sizes = geometry(values)
        try:
            pack(*sizes)
        except struct.error:
            sizes = tuple(_members(Argument("u32", t), s)[0] for t, s in zip(texts, sizes, strict=True))
        if 0 in sizes[:3]:
            return []  # An empty grid computes nothing.
        if max(sizes[:3]) > _ALWAYS_LAUNCHED:
            _check_grid(instance.target, sizes[:3], sizes[3:6])
        launch = Launch(sizes[:3], sizes[3:6], sizes[6], sizes[7:] or None, step.cooperative)
        return [BoundStep(step, convert(values, address), launch)]

    return bind


def _check_grid(target: str, grid: Sequence[int], block: Sequence[int]) -> None:
    for axis, blocks, limit in zip("xyz", grid, grid_limits(target, block) or (), strict=False):
        if blocks > limit:
            raise Unsupported(f"its grid's {axis} is past the device's limit of {limit:,} blocks")


def _members(argument: Argument, value: Any) -> tuple[Any, ...]:
    try:
        return arguments.members_of(argument.type, value)
    except (ValueError, OverflowError, AttributeError):
        raise Unsupported(f"{argument.value} = {value} does not fit {argument.type}") from None


class _Converter:
    """Evaluates a step's arguments, and refuses a value that its type cannot hold."""

    def __init__(self, args: tuple[Argument, ...], definitions: Definitions, scalars: DType) -> None:
        scope = scope_of(definitions)
        self._args = [argument for argument in args if argument.type != "pad"]
        self._evaluate = scope.compile(*("0" if a.type == "tensormap" else a.value for a in self._args))
        self._maps = {a: tensor_maps.compile_map(a.value, scope) for a in self._args if a.type == "tensormap"}
        self._pack = arguments.layout(args).pack
        self._scalars = scalars
        self._is_scalar = [_is_scalar(argument, scope) for argument in self._args]
        self._is_plain = all(
            argument.type not in (*arguments.COMPLEX, "f16", "bf16", "bool", "tensormap")
            and (not scalar or argument.type == scalars)
            for argument, scalar in zip(self._args, self._is_scalar, strict=True)
        )

    def __call__(self, values: Values, address: ScalarAddress) -> tuple[Any, ...]:
        results = self._evaluate(values)
        if self._is_plain:
            try:
                self._pack(*results)
                return results
            except (struct.error, OverflowError):
                pass  # The loop below converts 4.0 to 4, or names the value that does not fit.
        members: list[Any] = []
        for argument, is_scalar, value in zip(self._args, self._is_scalar, results, strict=True):
            if argument.type == "tensormap":
                members.append(self._maps[argument](values))
                continue
            if is_scalar and argument.type == "ptr":
                value = address(arguments.scalar_bytes(self._scalars, value))
            elif is_scalar and argument.type in DType.__members__:
                nearest = DType(argument.type).number.nearest
                if complex(nearest(value.real), nearest(value.imag)) != value:
                    raise Unsupported(f"{argument.value} = {value} does not fit {argument.type}")
            members += _members(argument, value)
        return tuple(members)


_converter = lru_cache(maxsize=16384)(_Converter)


def _is_scalar(argument: Argument, scope: Scope) -> bool:
    """Whether an argument is alpha or beta itself, perhaps under another name."""
    name = argument.value
    while name in scope.definitions and scope.definitions[name] != name:
        if name in SCALARS:
            return False
        name = scope.definitions[name]
    return name in SCALARS


def _callee_binder(
    caller: Instance, let: Mapping[str, str], step: InstanceStep, address: ScalarAddress
) -> Callable[[Values], list[BoundStep]]:
    """A variable that `with` does not bind keeps the caller's value.

    But an operand that is bound to other memory, such as the workspace, gets packed strides.
    """
    callee = step.callee
    if callee is None:
        raise LoadError(f"the instance {step.name!r} is not registered")
    binder = Binder(callee, address)
    bound = [name for name, _ in step.bindings]
    evaluate = _compiled(let, *step.expressions())
    kept = {
        prefix + name: prefix + source
        for name, source in passed_on(caller, step).items()
        for prefix in ("ld_", "stride_")
        if prefix + source in caller.computation.packed_strides()
    }
    rules = {k: v for k, v in callee.computation.packed_strides().items() if k not in bound and k not in kept}
    # A callee without groups works on the one matrix that holds all their rows.
    own = {"batch": 1} if caller.computation.shares_rows and not callee.signature.groups else {}
    packed = _compile(tuple(rules.items()), tuple(rules))

    def bind(values: Values) -> list[BoundStep]:
        inner = {**values, **own, **{name: values[source] for name, source in kept.items()}}
        inner.update(zip(bound, evaluate(values), strict=True))
        inner.update(zip(rules, packed(inner), strict=True))
        try:
            return binder.bind(inner)
        except Unsupported as reason:
            raise Unsupported(f"{callee.name}: {reason}") from None

    return bind


def accepted_values(
    instance: Instance, variables: frozenset[str], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The given values that mean something to an instance.

    Raises Unsupported if one is not 1, and the instance does not take it as an argument.
    """
    signature = instance.signature
    result = {}
    for name, value in _with_groups(instance, given).items():
        if name in SCALARS:
            if name not in signature.computation.variables:
                continue
            number = instance.scalars.number
            held = complex(
                number.nearest(value.real), number.nearest(value.imag) * (instance.scalars.parts - 1)
            )
            if (
                abs(held) > number.max
                or bool(held.imag) != bool(value.imag)
                or (number.is_integer and held != value)
            ):
                raise Unsupported(f"{name} = {value} does not fit {instance.scalars}")
            value = value if held == value else held if held.imag else held.real
        elif name in "mnk" and name not in signature.operation.sizes:
            continue
        if name not in ("m", "n", "k", "group_sizes") and name not in variables and value != 1:
            raise Unsupported(f"does not take {name} as an argument")
        result[name] = value
    return result


def _with_groups(instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The count of groups as the batch, with the sizes that follow from explicit group sizes."""
    if "groups" not in given and "group_sizes" not in given:
        return given
    own, groups = dict(given), instance.signature.groups
    text = parse_group_sizes(own.pop("group_sizes")) if "group_sizes" in own else ""
    counts = {own.pop("groups", None), len(sizes := explicit_sizes(text)) or None} - {None}
    if not groups:
        if sizes or counts - {1}:
            raise Unsupported("it has no groups")
        return own
    if len(counts := counts | {own.pop("batch", None)} - {None}) > 1:
        raise Unsupported(f"the problem has both {' and '.join(sorted(map(str, counts)))} groups")
    if sizes:
        groups.check_sizes(sizes, own.setdefault("m", groups.least_m(sizes)))
    return own | dict(zip(["batch"], counts, strict=False)) | ({"group_sizes": text} if text else {})


def why_unsupported(instance: Instance, problem: Problem, *, sm_count: int | None = None) -> str | None:
    """Why an instance cannot run a problem with packed operands, or None. No code of the instance runs.

    A requirement is ignored if it reads a size that the problem leaves out, or an `sm_count` that is None.
    """
    for name in COUNTS:
        size = getattr(problem, name)
        if size == 0 and not least_count(name):
            if name not in instance.empty and name in instance.signature.operation.sizes:
                return f"{name} is 0, which its `empty` does not allow"
        elif size is not None and (size < 1 or size % 1):
            return f"{name} is {size}, not a whole number of at least 1"
    try:
        given = accepted_values(instance, runtime_parameters(instance), problem.given())
        values = nominal_values(instance.computation, given, sm_count or 1, instance.signature.buffers)
        missing = set(instance.signature.operation.sizes).difference(given)
        missing |= {"batch"} - given.keys() if instance.signature.groups else set()
        if sm_count is None:
            missing |= instance.scope.mentions(*instance.requires) & {"sm_count"}
        if not missing:
            Binder(instance).bind(values)
            return None
        strides = scope_of(tuple(instance.computation.derived().items()))
        for text in instance.requires:
            if not strides.mentions(*instance.scope.mentions(text)) & missing:
                try:
                    if not instance.scope.compile(text)(values)[0]:
                        return f"requires {text}"
                except EVALUATION_ERRORS as error:
                    return f"requires {text} ({error})"
    except (Unsupported, LoadError) as reason:
        return str(reason)
    return None
