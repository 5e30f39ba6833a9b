"""Instances on their way to an executor. Python functions stay behind, and are fetched from their plugins."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from muster import Instance, Manifest, MusterError
from muster.model.instance import InstanceStep, Step
from muster.model.steps import CallStep, KernelStep, LibraryStep


def _rewritten(instance: Instance, rewrite: Callable[[Instance, int, Step], Step]) -> Instance:
    steps = tuple(
        replace(step, callee=_rewritten(step.callee, rewrite))
        if isinstance(step, InstanceStep) and step.callee
        else rewrite(instance, index, step)
        for index, step in enumerate(instance.launch)
    )
    return instance if steps == instance.launch else replace(instance, launch=steps)


def portable(instance: Instance) -> Instance:
    """The instance without its Python functions. Raises MusterError if no plugin can give them back."""

    def stripped(owner: Instance, index: int, step: Step) -> Step:
        if not isinstance(step, CallStep):
            return step
        if not owner.plugin:
            raise MusterError("a Python step must be registered by a plugin, so that executors can import it")
        return replace(step, function=None)

    return _rewritten(instance, stripped)


def python_plugins(instances: Iterable[Instance]) -> set[str]:
    """The plugins that these instances' Python steps come from."""
    plugins = set()
    for instance in instances:
        for step in instance.launch:
            if isinstance(step, CallStep):
                plugins.add(instance.plugin)
            elif isinstance(step, InstanceStep) and step.callee:
                plugins |= python_plugins([step.callee])
    return plugins


def with_functions(instance: Instance, manifests: dict[str, Manifest]) -> Instance:
    """Undo `portable`. `manifests` keeps the plugins that have been loaded for this."""

    def restored(owner: Instance, index: int, step: Step) -> Step:
        if not isinstance(step, CallStep):
            return step
        if owner.plugin not in manifests:
            manifests[owner.plugin] = Manifest.load(plugins=[owner.plugin])
        return manifests[owner.plugin].get(f"{owner.pack}/{owner.name}").launch[index]

    return _rewritten(instance, restored)


def relocated(instance: Instance, paths: dict[str, str]) -> Instance:
    """A built instance whose binaries are elsewhere."""

    def moved(owner: Instance, index: int, step: Step) -> Step:
        if isinstance(step, KernelStep | LibraryStep):
            return replace(step, binary=paths[str(step.binary)])
        return step

    return _rewritten(instance, moved)
