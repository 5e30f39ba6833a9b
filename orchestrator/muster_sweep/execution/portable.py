"""Instances on their way to an executor. Python functions stay behind, and are fetched from their plugins."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster import Instance, Manifest, MusterError
from muster.model.instance import InstanceStep, Step
from muster.model.rewriting import rewrite_steps
from muster.model.steps import CallStep, FunctionStep, KernelStep, LibraryStep


def portable(instance: Instance) -> Instance:
    """The instance without its Python functions. Raises MusterError if no plugin can give them back."""

    def stripped(owner: Instance, index: int, step: Step) -> Step:
        if not isinstance(step, CallStep):
            return step
        if not owner.plugin:
            raise MusterError("a Python step must be registered by a plugin, so that executors can import it")
        return replace(step, function=None)

    return rewrite_steps(instance, stripped)


def python_plugins(instances: Iterable[Instance]) -> set[str]:
    """The plugins that these instances' Python steps come from, and the folders of their functions."""
    plugins = set()
    for instance in instances:
        for step in instance.steps:
            if isinstance(step, CallStep):
                plugins.add(instance.plugin)
            elif isinstance(step, FunctionStep):
                plugins.add(step.folder)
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
        return manifests[owner.plugin].get(f"{owner.pack}/{owner.name}").steps[index]

    return rewrite_steps(instance, restored)


def relocated(instance: Instance, paths: dict[str, str]) -> Instance:
    """A built instance whose binaries are elsewhere."""

    def moved(owner: Instance, index: int, step: Step) -> Step:
        if isinstance(step, KernelStep | LibraryStep):
            return replace(step, binary=paths[str(step.binary)])
        return step

    return rewrite_steps(instance, moved)
