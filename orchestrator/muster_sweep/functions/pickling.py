"""Sending a function to an executor, with what it needs of its caller's process.

What an executor can import goes by name. Lambdas, closures and all that a script or a notebook defines go by
value, as cloudpickle sends them.
"""

import inspect
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable, Set
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter, methodcaller
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from muster.model.steps import ARRAY_LIBRARIES
from muster_sweep.functions.arrays import is_lazy, is_tensor
from muster_sweep.functions.attributes import Read
from muster_sweep.functions.libraries import library_class
from muster_sweep.functions.memory import Block, Blocks, extent, loading, reduced_lazy
from muster_sweep.functions.patches import Attribute, Names, Patches
from muster_sweep.functions.places import Place
from muster_sweep.functions.sharing import Sharing
from muster_sweep.functions.singletons import reduced_by_place, value_at

Refusals = tuple[type[BaseException], ...]
#: Where an executor finds objects, by their ids.
Homes = dict[int, Place]


class _Sent(NamedTuple):
    """An executor can read all this before it has imported anything."""

    path: list[str]
    sources: dict[str, Any]
    imports: list[str]
    libraries: list[str]
    #: Each array library's are pickled apart, since reading them may import it.
    settings: dict[str, bytes]
    blocks: list[Block]
    attributes: list[Attribute | Names]
    sharing: Sharing
    state: list[Attribute]
    #: The function and its refusals.
    payload: bytes


def _dumped(value: object, blocks: Blocks, singletons: Homes, compared: Homes) -> tuple[bytes, "_Pickler"]:
    homeless: dict[str, ModuleType] = {}
    while True:  # Which modules must go by value shows only as they are met.
        with ExitStack() as stack:
            for name in homeless.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(homeless[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, homeless[name])
            pickler = _Pickler(stream := io.BytesIO(), blocks, singletons, compared)
            pickler.dump(value)
        if pickler.homeless.keys() <= homeless.keys():
            return stream.getvalue(), pickler
        homeless |= pickler.homeless


def pickled(function: Callable[..., Any], refusals: Refusals, patches: Set[Place] = frozenset()) -> bytes:
    """`patches` are those that `patches_in_state` has found. Raises whatever pickling does."""
    blocks, read = Blocks(), Read(function, cache(_is_importable))
    payload, pickler = _dumped((function, refusals), blocks, read.singletons, read.compared)
    attributes, sharing, state = read.described(
        patches, lambda own: _dumped(own, blocks, read.singletons, {})[0]
    )
    torch = sys.modules.get("torch")
    sent = _Sent(
        path=[str(Path(folder).absolute()) for folder in sys.path],
        sources=pickler.sources,
        imports=list(pickler.imports),
        libraries=sorted(torch.ops.loaded_libraries) if torch else [],
        settings={
            name: cloudpickle.dumps(own)
            for name in ARRAY_LIBRARIES
            if sys.modules.get(name) and (own := library_class(name).settings())
        },
        blocks=blocks.filled(),
        attributes=attributes,
        sharing=sharing,
        state=state,
        payload=payload,
    )
    return pickle.dumps(sent)


def unpickled(data: bytes) -> tuple[Callable[..., Any], Refusals, list[str]]:
    """It also gives the caller's settings to the array libraries that are loaded, and returns their names."""
    sent: _Sent = pickle.loads(data)
    sys.path[:0] = [folder for folder in sent.path if folder not in sys.path]
    linecache.cache.update(sent.sources)
    for name in sent.imports:
        with suppress(Exception):  # If the function needs the module, loading or calling it will say so.
            import_module(name)
    for library in sent.libraries:
        import_module("torch").ops.load_library(library)
    _adopt(sent.settings)  # Without x64, JAX would narrow the arrays that the function holds.
    with loading(sent.blocks):
        function, refusals = pickle.loads(sent.payload)
        if Patches.apply(sent.attributes, sent.sharing):  # What it holds by its place may have been patched.
            function, refusals = pickle.loads(sent.payload)
    Patches.remember(sent.state)
    # An import may have loaded a library, or changed a setting.
    return Patches.watching(function, sent.state), refusals, _adopt(sent.settings)


def needs_patches(data: bytes) -> bool:
    sent: _Sent = pickle.loads(data)
    return Patches.are_needed(sent.attributes, sent.sharing)


def patches_in_state(data: bytes) -> dict[Place, bool]:
    """For each, whether it is an array."""
    sent: _Sent = pickle.loads(data)
    return {own.place: own.is_array for own in Patches.among(sent.state)}


def _adopt(settings: dict[str, bytes]) -> list[str]:
    names = [name for name in settings if name in sys.modules]
    for name in names:
        library_class(name).adopt(pickle.loads(settings[name]))
    return names


def _is_importable(name: str) -> bool:
    """False for a script, and for a module that was loaded from a file off the path, as pytest may do."""
    if name == "__main__" or name not in sys.modules:
        return False
    top = name.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or getattr(sys.modules[name], "__file__", None)
    # An executor lacks pytest's finder. Those of editable installs are there too.
    for finder in (finder for finder in sys.meta_path if "pytest" not in type(finder).__module__):
        if found := finder.find_spec(top, None):
            if not file or found.origin in ("built-in", "frozen", file):
                return True
            return any(file.startswith(f"{folder}/") for folder in found.submodule_search_locations or ())
    return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, blocks: Blocks, singletons: Homes, compared: Homes) -> None:
        super().__init__(file)
        self._blocks, self._singletons, self._compared = blocks, singletons, compared
        #: The modules that were met, and that an executor could not import.
        self.homeless: dict[str, ModuleType] = {}
        #: Modules to import first, since an import may register an operation that is called by its name.
        self.imports: dict[str, None] = {}
        #: The text of a notebook's cells, for tracebacks and for Triton.
        self.sources: dict[str, Any] = {}
        self._importable: dict[str, bool] = {}

    def _can_import(self, name: str) -> bool:
        if name not in self._importable:
            self._importable[name] = _is_importable(name)
            if not self._importable[name] and name != "__main__" and name in sys.modules:
                self.homeless[name] = sys.modules[name]
        return self._importable[name]

    def reducer_override(self, value: Any) -> Any:
        if compared := self._compared.get(id(value)):
            return value_at, (compared,)
        if isinstance(value, CodeType):
            entry = linecache.cache.get(value.co_filename, ())
            if len(entry) == 4 and entry[1] is None:
                self.sources[value.co_filename] = entry
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the name of its file.
        if isinstance(value, ModuleType):
            if not self._can_import(value.__name__) and _is_extension(value):
                return _extension, (value.__name__, value.__file__)
            if type(value) is not ModuleType and sys.modules.get(value.__name__) is value:
                return import_module, (value.__name__,)  # Such as torch.backends, which cloudpickle refuses.
        elif block := extent(value):
            return self._blocks.reduced(value, block)
        elif is_lazy(value):
            return reduced_lazy(value)
        elif is_tensor(value) and value.is_mkldnn:
            return methodcaller("to_mkldnn"), (value.to_dense(),)
        elif home := self._singletons.get(id(value)):
            return reduced_by_place(value, home)
        elif callable(value):
            if place := self._place_of(value):
                is_plain = isinstance(value, FunctionType | BuiltinFunctionType | type)
                if not is_plain or not self._can_import(place[0].__name__):
                    return getattr, place
                return NotImplemented
            if reduced := _rebuilt(value):
                return reduced
            if isinstance(value, FunctionType):
                self._note_imports(value.__globals__)
        return super().reducer_override(value)

    def _place_of(self, value: Any) -> tuple[ModuleType, str] | None:
        """Where an executor finds it. A decorator's result has the name of the function that it wraps."""
        inner = value
        while type(inner).__module__.startswith("triton.") and hasattr(inner, "fn"):
            inner = inner.fn
        if type(inner).__name__ == "CustomOpDef":
            inner = inner._init_fn
        module, name = getattr(inner, "__module__", None), getattr(inner, "__name__", None)
        if not (isinstance(module, str) and isinstance(name, str) and (home := sys.modules.get(module))):
            return None
        is_found = (self._can_import(module) or _is_extension(home)) and vars(home).get(name) is value
        is_local = isinstance(value, FunctionType) and value.__qualname__ != name
        return (home, name) if is_found and not is_local else None

    def _note_imports(self, namespace: dict[str, Any]) -> None:
        if self._can_import(home := namespace.get("__name__", "__main__")):
            self.imports[home] = None
            return
        for value in list(namespace.values()):
            if isinstance(value, ModuleType) and _is_importable(value.__name__):
                self.imports[value.__name__] = None


def _rebuilt(value: Any) -> Any:
    """Compiled functions hold locks and caches, so the executor compiles them again from their parts."""
    kind = type(value)
    if kind.__module__.startswith("triton.") and kind.__name__ == "JITFunction":
        options = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
        parts = (getattr(value, name) for name in options)
        return kind, (value.fn, *parts, value._repr, value.launch_metadata)
    if isinstance(value, FunctionType) and value.__code__.co_name == "compile_wrapper":
        context = inspect.getclosurevars(value).nonlocals["self"]
        backend = context.callback
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        return _compile, (
            vars(value)["_torchdynamo_orig_callable"],
            backend,
            context.fullgraph,
            context._dynamic,
        )
    if kind.__module__ == "torch._ops":
        name = getattr(value, "_qualified_op_name", None) or str(value)
        return _operator, (name.replace("::", "."),)
    return None


def _compile(function: Callable[..., Any], backend: Any, fullgraph: bool, dynamic: bool | None) -> Any:
    return import_module("torch._dynamo").optimize(backend, nopython=fullgraph, dynamic=dynamic)(function)


def _is_extension(module: object) -> bool:
    return isinstance(getattr(module, "__spec__", None) and module.__spec__.loader, ExtensionFileLoader)  # type: ignore[attr-defined]


@cache
def _extension(name: str, file: str) -> ModuleType:
    """A native module that lies off the path, as those of torch.utils.cpp_extension do."""
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def _operator(name: str) -> Any:
    return attrgetter(name)(import_module("torch").ops)
