"""The Manifest: every instance that plugins and packs register."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from muster.catalogue.linking import Linker
from muster.catalogue.plugins import Plugin, Plugins
from muster.catalogue.query import Query
from muster.catalogue.registry import Registry
from muster.catalogue.view import View
from muster.devices.inventory import Devices
from muster.errors import MusterError
from muster.files.fields import described, several
from muster.model.instance import Instance, share_digests
from muster.model.steps import Binary
from muster.packs.cached import read_table
from muster.packs.reader import read_keys
from muster.tables.columns import Rows
from muster.tables.table import PackTable, Table
from muster.terminal import counted

PathLike = str | os.PathLike[str]
#: What a plugin adds: an instance, a pack's file, or an entry's keys.
_Item = Instance | Path | Mapping[str, Any]


class Manifest:
    """Instances by pack and name. `Manifest()` is empty; `Manifest.load()` holds what is installed."""

    def __init__(self, *, _loaded: Plugins | None = None) -> None:
        self.plugins = _loaded or Plugins()
        self._registry = Registry()
        #: What unselected plugins registered. It is read only if an `instance` step needs a callee from it.
        self._deferred: list[tuple[Plugin, list[_Item]]] = []
        #: The instances of unselected plugins, once they have been read.
        self._unselected = Registry()
        #: The opt-in plugins that were not named, and have not been asked for their instances.
        self._opt_in: dict[str, Plugin] = {}
        self._selects_installed = False
        #: While a plugin's hook runs, what it has added so far.
        self._registered: list[_Item] | None = None
        self._is_deferring = False
        self._linked: View | None = None
        self._digests: dict[Binary, str] = {}
        #: The plugins that were asked for by name.
        self.named_plugins: list[Plugin] = []

    @classmethod
    def load(cls, packs: PathLike | Iterable[PathLike] = (), plugins: Iterable[str] = ()) -> Self:
        """Load every installed plugin's instances or, given packs or plugins, only theirs."""
        manifest = cls()
        packs, plugins = several(packs), several(plugins)
        manifest._load(packs, plugins, installed=not (packs or plugins))
        return manifest

    def add(self, instance: Instance | Mapping[str, Any]) -> None:
        """Add an instance, or those that a mapping of a pack's keys describes."""
        if not isinstance(instance, Instance | Mapping):
            raise MusterError(
                f"`add` takes an Instance or a mapping, not {described(instance)}; see `add_pack`"
            )
        if self._registered is None:
            self._insert(self._instances(instance))
        else:
            self._registered += [_copied(instance)] if self._is_deferring else self._instances(instance)

    def add_pack(self, path: PathLike) -> None:
        if self._registered is None:
            self._insert(read_table(Path(path), self.plugins.operations))
        else:
            self._registered.append(Path(path).absolute())

    def __iter__(self) -> Iterator[Instance]:
        return iter(self._view)

    def __len__(self) -> int:
        return len(self._view)

    def select(self, **filters: Any) -> list[Instance]:
        """The instances that pass the command line's filters: `select(op="gemm", a="f16:row")`."""
        return list(Query(**{key: value for key, value in filters.items() if value is not None}).select(self))

    def get(self, name: str) -> Instance:
        """The one instance called `name`, or `pack/name`."""
        return find_instance(self, self._view, name)

    @property
    def errors(self) -> list[str]:
        """One message for each broken plugin."""
        return [str(plugin) for plugin in self.plugins.all if plugin.state == "broken"]

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.plugins.backends.values())

    def _load(self, packs: Iterable[PathLike], plugins: Iterable[str], installed: bool) -> None:
        files = {Path(path).resolve(): Path(path) for path in packs}
        self.named_plugins = named = [self.plugins.named(name) for name in plugins]
        self._selects_installed = installed
        self.plugins.gather_all()
        for plugin in self.plugins.all:
            self._register(plugin, is_named=plugin in named, is_selected=installed or plugin in named)
        loaded = self._registry.files()
        for path in files.values():
            if str(path.absolute()) not in loaded:
                self.add_pack(path)
        _ = self._view

    def _register(self, plugin: Plugin, is_named: bool, is_selected: bool) -> None:
        if plugin.is_opt_in and not is_named:
            self._opt_in[plugin.name] = plugin
        with self.plugins.catching(plugin):
            items = self._collect(plugin, "muster_register", defer=not is_selected)
            items += self._collect(plugin, "muster_catalogue", defer=False) if is_named else []
            if not is_selected:
                self._deferred.append((plugin, items))
            elif count := self._insert(*self._read(plugin, items)):
                plugin.provides.append(counted(count, "instance"))

    def _collect(self, plugin: Plugin, hook: str, defer: bool) -> list[_Item]:
        self._registered, self._is_deferring = [], defer
        try:
            self.plugins.call(plugin, hook, manifest=self)
            return self._registered
        finally:
            self._registered = None

    def _instances(self, item: Instance | Mapping[str, Any]) -> list[Instance]:
        if isinstance(item, Instance):
            return [item]
        return read_keys(item, self.plugins.operations)

    def _read(self, plugin: Plugin, items: list[_Item]) -> list[PackTable | list[Instance]]:
        sources: list[PackTable | list[Instance]] = []
        for _, run in groupby(items, lambda item: isinstance(item, Path)):
            instances: list[Instance] = []
            for item in run:
                if isinstance(item, Path):
                    sources.append(read_table(item, self.plugins.operations, plugin.name))
                else:
                    instances += self._instances(item)
            if instances:
                sources.append(
                    [replace(i, plugin=plugin.name, pack=i.pack or plugin.name) for i in instances]
                )
        return sources

    def _insert(self, *sources: PackTable | list[Instance]) -> int:
        count = self._registry.add(*sources)
        self._linked = None if count else self._linked
        return count

    @property
    def _view(self) -> View:
        if self._linked is None:
            linker, digests = Linker(self._callee), self._digests

            def finish(instance: Instance) -> Instance:
                return share_digests(linker.link(instance), digests)

            tables = self._registry.view().tables
            self._linked = View([(table, self._linkable_rows(table, linker)) for table, _ in tables], finish)
        return self._linked

    def _linkable_rows(self, table: Table, linker: Linker) -> Rows:
        """The rows whose `instance` steps can be linked.

        Any other row marks its plugin as broken or, if it comes from no plugin, raises MusterError.
        """

        def is_linkable(row: int) -> bool:
            if not (instance := table.instance(row)).plugin:
                return bool(linker.link(instance))
            with self.plugins.catching(self.plugins.named(instance.plugin)):
                return bool(linker.link(instance))
            return False

        rows = range(table.count)
        return rows if all(map(is_linkable, table.rows_to_link)) else list(filter(is_linkable, rows))

    def _callee(self, caller: Instance, name: str) -> Instance:
        """A name is looked up in the caller's pack, then in the selected instances, then in all plugins."""
        selected = self._registry.view()
        if not (found := selected.with_name(name)):
            if plugin := self._opt_in.pop(name.partition("/")[0], None):
                with self.plugins.catching(plugin):
                    self._deferred.append((plugin, self._collect(plugin, "muster_catalogue", defer=True)))
                if plugin.state != "ok":
                    raise MusterError(plugin)
            while self._deferred:
                plugin, items = self._deferred.pop(0)
                with self.plugins.catching(plugin):
                    self._unselected.add(*self._read(plugin, items))
            selected = View([*selected.tables, *self._unselected.view().tables])
            found = selected.with_name(name)
        siblings = [instance for instance in found if (instance.pack, instance.name) == (caller.pack, name)]
        return siblings[0] if siblings else selected.get(name)


def load(
    packs: Iterable[PathLike], plugins: Iterable[str], installed: bool, loaded: Plugins | None = None
) -> Manifest:
    """As `Manifest.load`. With `installed`, all that `Manifest.load()` holds is selected too.

    Plugins that are already `loaded` must belong to no other manifest.
    """
    manifest = Manifest(_loaded=loaded)
    manifest._load(packs, plugins, installed)
    return manifest


def opt_in_hint(manifest: Manifest) -> str:
    """For a search of the installed plugins that found nothing. Listing a catalogue may take seconds."""
    options = manifest._selects_installed and _opt_in_options(manifest)
    return f" (opt-in ones are searched only with {options})" if options else ""


def _opt_in_options(manifest: Manifest) -> str:
    return " or ".join(f"--plugin {plugin}" for plugin in manifest._opt_in)


def find_instance(manifest: Manifest, view: View, name: str) -> Instance:
    """The one instance of a name in a view. If there is none, the error says where else it may be."""
    try:
        return view.get(name)
    except MusterError as error:
        if manifest._view.with_name(name):
            raise
        advice = "A pack's instances are found only with --pack FILE"
        if options := _opt_in_options(manifest):
            advice += f", and opt-in ones with {options}"
        raise MusterError(f"{error}\n{advice}.") from None


def _copied(value: Any) -> Any:
    """A copy of an entry that is read later, since a plugin may change the entry after adding it."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
