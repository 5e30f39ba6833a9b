"""Replacing the steps of an instance, and of the instances that it launches."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.model.instance import Instance, InstanceStep, Step


def rewrite_steps(
    instance: Instance,
    rewrite: Callable[[Instance, int, Step], Step],
    target_of: Callable[[Instance], str] = lambda instance: instance.target,
) -> Instance:
    """The instance with each step replaced by `rewrite(owner, index, step)`, or itself if nothing changes.

    The owner is the instance or callee whose step it is, as it was before. `target_of` gives its new target.
    """
    steps = tuple(
        replace(step, callee=rewrite_steps(step.callee, rewrite, target_of))
        if isinstance(step, InstanceStep) and step.callee
        else rewrite(instance, index, step)
        for index, step in enumerate(instance.steps)
    )
    target = target_of(instance)
    if steps == instance.steps and target == instance.target:
        return instance
    return replace(instance.with_steps(steps), target=target)
