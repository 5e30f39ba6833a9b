"""Loading plugins, so that one that is broken is named and the others still work."""

import importlib
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import pluggy
from msgspec import Struct, field

from muster.catalogue import hooks
from muster.catalogue.hooks import Command
from muster.devices.backend import Backend
from muster.errors import MusterError, Unavailable, unknown
from muster.model.operations import BUILT_IN, Operation

T = TypeVar("T")

_HOOKS = [name for name in vars(hooks) if name.startswith("muster_")]


class Plugin(Struct):
    """A plugin's state: `ok`, `unavailable` or `broken`, with the reason for the last two."""

    name: str
    origin: str
    state: str = "ok"
    reason: str = ""
    provides: list[str] = field(default_factory=list)
    #: Whether it has instances that are selected only when it is named.
    is_opt_in: bool = False

    def __str__(self) -> str:
        return f"plugin {self.name} ({self.origin}) is {self.state}: {self.reason}"


def _entry_points() -> Iterator[tuple[importlib.metadata.EntryPoint, str, str]]:
    """Each with its distribution's name and version."""
    entries = importlib.metadata.entry_points(group="muster")
    for distribution, own in groupby(entries, key=lambda entry: entry.dist):
        metadata = distribution.metadata if distribution else None  # Each access parses the file.
        name, version = (
            metadata[key] if metadata and key in metadata else "?" for key in ("Name", "Version")
        )
        yield from ((entry, name, version) for entry in own)


def installed_names() -> list[str]:
    return [entry.name for entry in importlib.metadata.entry_points(group="muster")]


def listed_modules() -> dict[str, str]:
    """The modules in MUSTER_PLUGINS, each with the folder to import it from if it is written NAME@FOLDER."""
    modules: dict[str, str] = {}
    for item in os.environ.get("MUSTER_PLUGINS", "").split(","):
        names, _, folder = item.partition("@")
        modules |= dict.fromkeys(names.split(), folder.replace("%2C", ","))
    return modules


def spelt_modules(modules: dict[str, str]) -> str:
    """The value of MUSTER_PLUGINS from which `listed_modules` reads these."""
    return ",".join(name + (folder and "@" + folder.replace(",", "%2C")) for name, folder in modules.items())


def add_module(name: str, folder: Path | None) -> None:
    """Make a module a plugin, from now on, in this process and in those that it starts."""
    os.environ["MUSTER_PLUGINS"] = spelt_modules(listed_modules() | {name: str(folder or "")})


def _import(name: str, folder: str) -> Any:
    if folder and (folder := str(Path(folder).absolute())) not in sys.path:
        sys.path.insert(0, folder)
    module = importlib.import_module(name)
    if folder and not Path(file := module.__file__ or "").is_relative_to(folder):
        raise MusterError(f"its name is taken by {file or 'another module'}")
    return module


class Plugins:
    """The installed plugins, and the modules that MUSTER_PLUGINS lists."""

    def __init__(self, only: str = "") -> None:
        """`only` names one installed plugin, for a process that must import no others."""
        self.all: list[Plugin] = []
        self._modules: dict[str, Any] = {}
        self._manager = pluggy.PluginManager("muster")
        self._manager.add_hookspecs(hooks)
        for entry, distribution, version in sorted(
            _entry_points(), key=lambda found: (found[1] != "kernel-muster", found[0].name)
        ):
            if only in ("", entry.name):
                self._load(Plugin(entry.name, f"{entry.value} from {distribution} {version}"), entry.load)
        for name, folder in () if only else listed_modules().items():
            self._load(Plugin(name, f"from {folder or 'MUSTER_PLUGINS'}"), partial(_import, name, folder))

    def _load(self, plugin: Plugin, load: Callable[[], Any]) -> None:
        earlier = next((other for other in self.all if other.name == plugin.name), None)
        self.all.append(plugin)
        with self.catching(plugin):
            if earlier:
                raise MusterError(f"its name is taken by {earlier.origin}")
            module = load()
            marked = [
                name for name in dir(module) if self._manager.parse_hookimpl_opts(module, name) is not None
            ]
            for name in marked:
                if name not in _HOOKS:
                    raise MusterError(unknown("hook", name, _HOOKS))
            for name in _HOOKS:
                if hasattr(module, name) and name not in marked:
                    raise MusterError(f"{name} lacks the decorator @muster.hookimpl")
            if not marked:
                raise MusterError("it implements no hook")
            self._manager.register(module, plugin.name)
            self._modules[plugin.name] = module
            plugin.is_opt_in = "muster_catalogue" in marked

    @contextmanager
    def catching(self, plugin: Plugin) -> Iterator[None]:
        """Catch whatever a plugin's code raises, and mark the plugin as unavailable or broken."""
        try:
            yield
        except Unavailable as error:
            if plugin.state == "ok":
                plugin.state, plugin.reason = "unavailable", str(error)
        except (Exception, SystemExit) as error:
            plugin.state = "broken"
            plugin.reason = (
                str(error) if isinstance(error, MusterError) else f"{type(error).__name__}: {error}"
            )

    def call(self, plugin: Plugin, hook: str, **arguments: Any) -> list[Any]:
        """Call one plugin's implementation of a hook, if it has one."""
        if plugin.state == "broken" or not hasattr(self._modules.get(plugin.name), hook):
            return []
        others = [module for name, module in self._modules.items() if name != plugin.name]
        return list(self._manager.subset_hook_caller(hook, others)(**arguments))

    def _gather(
        self, kind: str, expected: type[T], name_of: Callable[[T], str], taken: Any = ()
    ) -> dict[str, T]:
        found: dict[str, T] = {}
        owners = dict.fromkeys(taken, "Muster")
        for plugin in self.all:
            with self.catching(plugin):
                for result in self.call(plugin, f"muster_{kind}s"):
                    for item in [result] if isinstance(result, expected) else result:
                        if not isinstance(item, expected):
                            raise MusterError(f"muster_{kind}s gave {item!r}, not a {expected.__name__}")
                        if (name := name_of(item)) in owners:
                            raise MusterError(f"its {kind} {name!r} is already provided by {owners[name]}")
                        found[name], owners[name] = item, f"plugin {plugin.name}"
                        plugin.provides.append(f"{kind} {name}")
        return found

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return self._gather("backend", Backend, lambda backend: backend.name)  # type: ignore[type-abstract]

    @cached_property
    def operations(self) -> dict[str, Operation]:
        return BUILT_IN | self._gather("operation", Operation, lambda operation: operation.name, BUILT_IN)

    @cached_property
    def commands(self) -> dict[str, Command]:
        return self._gather("command", Command, lambda command: command.name)

    @cached_property
    def suites(self) -> dict[str, Path]:
        return self._gather("suite", Path, lambda path: path.name.partition(".")[0])

    def gather_all(self) -> None:
        """Call every hook but `muster_register`, so that each plugin's state is known."""
        _ = self.backends, self.operations, self.commands, self.suites

    def named(self, name: str) -> Plugin:
        for plugin in self.all:
            if plugin.name == name:
                return plugin
        raise MusterError(unknown("plugin", name, [plugin.name for plugin in self.all]))

    def provider(self, provided: str) -> Plugin:
        """The plugin that provides something, such as "command list"."""
        return next(plugin for plugin in self.all if provided in plugin.provides)
