"""The Manifest: every instance that plugins and packs register."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from muster import packs
from muster.devices import Devices
from muster.errors import MusterError, unknown
from muster.instance import Instance, variables_of
from muster.plugins import Plugin, Plugins
from muster.query import Query
from muster.steps import InstanceStep, Step

MAX_CALL_DEPTH = 8
MAX_STEPS = 256

PathLike = str | os.PathLike[str]


class Manifest:
    """Instances by pack and name. `Manifest()` is empty; `Manifest.load()` holds what is installed."""

    def __init__(self) -> None:
        self.plugins = Plugins()
        self._instances: dict[tuple[str, str], Instance] = {}
        #: What unselected plugins registered. It is read only if a selected instance launches one of them.
        self._reserve: list[tuple[Plugin, Instance | Path]] = []
        self._registering: Plugin | None = None
        self._registered: list[Instance | Path] = []
        self._linked: list[Instance] | None = None

    @classmethod
    def load(cls, packs: Iterable[PathLike] = (), plugins: Iterable[str] = ()) -> Self:
        """Load every installed plugin's instances or, given packs or plugins, only theirs."""
        manifest = cls()
        files = {Path(path).resolve(): Path(path) for path in packs}
        chosen = [manifest.plugins.named(name) for name in plugins]
        manifest.plugins.gather_all()
        for plugin in manifest.plugins.all:
            manifest._register(plugin, plugin in chosen, selected=plugin in chosen or not (files or chosen))
        loaded = {instance.file for instance in manifest._instances.values()}
        for path in files.values():
            if str(path.absolute()) not in loaded:
                manifest.add_pack(path)
        manifest._link_all()
        return manifest

    def add(self, instance: Instance | Mapping[str, Any]) -> None:
        """Add an instance, or those that a mapping of a pack's keys describes."""
        operations = self.plugins.operations
        instances = [instance] if isinstance(instance, Instance) else packs.read_keys(instance, operations)
        if plugin := self._registering:
            self._registered += [
                replace(i, plugin=plugin.name, pack=i.pack or plugin.name) for i in instances
            ]
        else:
            self._insert(instances)

    def add_pack(self, path: PathLike) -> None:
        if self._registering:
            self._registered.append(Path(path).absolute())
        else:
            self._insert(packs.read_pack(Path(path), self.plugins.operations))

    def __iter__(self) -> Iterator[Instance]:
        return iter(self._link_all())

    def __len__(self) -> int:
        return len(self._link_all())

    def select(self, **filters: Any) -> list[Instance]:
        """The instances that pass the command line's filters: `select(op="gemm", a="f16:row")`."""
        return Query(**filters).select(self)

    def get(self, name: str) -> Instance:
        """The one instance called `name`, or `pack/name`."""
        return only(name, list(self))

    @property
    def errors(self) -> list[str]:
        """One message for each broken plugin."""
        return [str(plugin) for plugin in self.plugins.all if plugin.state == "broken"]

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.plugins.backends.values())

    def _register(self, plugin: Plugin, is_named: bool, selected: bool) -> None:
        with self.plugins.blaming(plugin):
            self._registering, self._registered = plugin, []
            try:
                self.plugins.call(plugin, "muster_register", manifest=self)
                if is_named:
                    self.plugins.call(plugin, "muster_catalogue", manifest=self)
            finally:
                self._registering = None
            if not selected:
                self._reserve += [(plugin, item) for item in self._registered]
            elif instances := [i for item in self._registered for i in self._read(plugin, item)]:
                self._insert(instances)
                plugin.provides.append(f"{len(instances):,} instance{'s' * (len(instances) != 1)}")

    def _read(self, plugin: Plugin, item: Instance | Path) -> list[Instance]:
        return (
            [item]
            if isinstance(item, Instance)
            else packs.read_pack(item, self.plugins.operations, plugin.name)
        )

    def _insert(self, instances: list[Instance]) -> None:
        """Add all of the instances or, if one is a duplicate, none."""
        added: dict[tuple[str, str], Instance] = {}
        for instance in instances:
            key = instance.pack, instance.name
            if rival := self._instances.get(key) or added.get(key):
                raise MusterError(
                    f"duplicate instance name {instance.name!r} in the pack {instance.pack!r}: "
                    f"it comes from {rival.origin} and from {instance.origin}"
                )
            added[key] = instance
        self._instances |= added
        self._linked = None

    @cached_property
    def _reserved(self) -> list[Instance]:
        instances = []
        for plugin, item in self._reserve:
            with self.plugins.blaming(plugin):
                instances += self._read(plugin, item)
        return instances

    def _link_all(self) -> list[Instance]:
        """Give every `instance` step its callee."""
        if self._linked is None:
            linked: list[Instance] = []
            for instance in self._instances.values():
                if not any(isinstance(step, InstanceStep) for step in instance.launch):
                    linked.append(instance)
                elif not instance.plugin:
                    linked.append(self._link(instance, ()))
                else:
                    with self.plugins.blaming(self.plugins.named(instance.plugin)):
                        linked.append(self._link(instance, ()))
            self._linked = linked
        return self._linked

    def _link(self, instance: Instance, callers: tuple[Instance, ...]) -> Instance:
        def refuse(cause: object) -> MusterError:
            return MusterError(f"{instance.origin}: instance {instance.name!r}: {cause}")

        if instance in callers:
            raise refuse("it launches itself: " + " -> ".join(i.name for i in (*callers, instance)))
        if len(callers) > MAX_CALL_DEPTH:
            raise refuse(f"instance steps are past the limit of {MAX_CALL_DEPTH} levels")
        steps: list[Step] = []
        count = 0
        for step in instance.launch:
            if isinstance(step, InstanceStep):
                try:
                    callee = self._callee(instance, step)
                except MusterError as error:
                    raise refuse(error) from None
                callee = self._link(callee, (*callers, instance))
                step = replace(step, callee=callee)
                if (count := count + sum(1 for _ in callee.all_steps())) > MAX_STEPS:
                    raise refuse(f"it is past the limit of {MAX_STEPS} steps")
            steps.append(step)
        return replace(instance, launch=tuple(steps))

    def _callee(self, caller: Instance, step: InstanceStep) -> Instance:
        callee = self._instances.get((caller.pack, step.name))
        if not callee:
            candidates = list(self._instances.values())
            if not any(_is_called(instance, step.name) for instance in candidates):
                candidates += self._reserved
            siblings = [i for i in candidates if (i.pack, i.name) == (caller.pack, step.name)]
            callee = only(step.name, siblings or candidates)
        if (callee.target == "host") != (caller.target == "host") or callee.target[:2] != caller.target[:2]:
            raise MusterError(
                f"it is for {caller.target}, but launches {callee.name!r}, which is for {callee.target}"
            )
        known, bound = variables_of(callee.signature), dict(step.bindings)
        for name in sorted(bound.keys() - known):
            raise MusterError("with: " + unknown("variable", name, known))
        for name in callee.signature.operands:
            if name not in bound and name not in caller.signature.operands:
                raise MusterError(f"with: {callee.name!r} needs a value for {name}")
        return callee


def _is_called(instance: Instance, name: str) -> bool:
    return name in (instance.name, f"{instance.pack}/{instance.name}")


def only(name: str, instances: list[Instance]) -> Instance:
    found = [instance for instance in instances if _is_called(instance, name)]
    if not found:
        raise MusterError(unknown("instance", name, [instance.name for instance in instances[:5000]]))
    if len(found) > 1:
        raise MusterError(f"{name!r} is ambiguous; write " + " or ".join(f"{i.pack}/{i.name}" for i in found))
    return found[0]
