"""Giving every `instance` step its callee."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.errors import MusterError, unknown
from muster.model.instance import Instance, InstanceStep, Step
from muster.model.signature import variables_of
from muster.tables.table import launches_others

MAX_CALL_DEPTH = 8
MAX_STEPS = 256


class Linker:
    """`find` takes a caller and a name in one of its steps, and gives that instance, not yet linked."""

    def __init__(self, find: Callable[[Instance, str], Instance]) -> None:
        self._find = find
        self._linked: dict[object, tuple[InstanceStep, int]] = {}

    def link(self, instance: Instance, callers: tuple[Instance, ...] = ()) -> Instance:
        def refuse(cause: object) -> MusterError:
            return MusterError(f"{instance.origin}: instance {instance.name!r}: {cause}")

        if len(callers) > MAX_CALL_DEPTH and instance not in callers:
            raise refuse(f"instance steps are past the limit of {MAX_CALL_DEPTH} levels")
        if not launches_others(instance.steps):
            return instance
        if instance in callers:
            raise refuse("it launches itself: " + " -> ".join(i.name for i in (*callers, instance)))
        steps: list[Step] = []
        count = 0
        for step in instance.steps:
            if isinstance(step, InstanceStep):
                context = instance.pack, instance.target, variables_of(instance.signature), len(callers)
                if (key := (replace(step, callee=None), context)) not in self._linked:
                    try:
                        callee = self._callee(instance, step)
                    except MusterError as error:
                        raise refuse(error) from None
                    callee = self.link(callee, (*callers, instance))
                    self._linked[key] = replace(step, callee=callee), sum(1 for _ in callee.all_steps())
                step, own = self._linked[key]
                if (count := count + own) > MAX_STEPS:
                    raise refuse(f"it is past the limit of {MAX_STEPS} steps")
            steps.append(step)
        return instance.with_steps(steps)

    def _callee(self, caller: Instance, step: InstanceStep) -> Instance:
        callee = self._find(caller, step.name)
        if (callee.target == "host") != (caller.target == "host") or callee.target[:2] != caller.target[:2]:
            raise MusterError(
                f"it is for {caller.target}, but launches {callee.name!r}, which is for {callee.target}"
            )
        if callee.prepare:
            raise MusterError(
                f"it launches {callee.name!r}, which has `prepare`; list those steps here instead"
            )
        known, bound = variables_of(callee.signature), dict(step.bindings)
        for name in sorted(bound.keys() - known):
            raise MusterError("with: " + unknown("variable", name, known))
        for name in callee.computation.by_name:
            if name not in bound and name not in caller.computation.by_name:
                raise MusterError(f"with: {callee.name!r} needs a value for {name}")
        return callee
