"""Sending a function to an executor, with what it needs of its caller's process.

What an executor can import goes by name. Lambdas, closures and all that a script or a notebook defines go by
value, as cloudpickle sends them.
"""

import inspect
import io
import linecache
import marshal
import pickle
import re
import sys
from collections.abc import Callable, Set
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from muster.model.steps import ARRAY_LIBRARIES
from muster_sweep.functions.attributes import attributes_read
from muster_sweep.functions.libraries import library_class
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.places import Place
from muster_sweep.functions.strided import is_strided, reduced_with_strides

Refusals = tuple[type[BaseException], ...]


def _dumped(value: object) -> tuple[bytes, "_Pickler"]:
    homeless: dict[str, ModuleType] = {}
    while True:  # Which modules must go by value shows only as they are met.
        with ExitStack() as stack:
            for name in homeless.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(homeless[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, homeless[name])
            pickler = _Pickler(stream := io.BytesIO())
            pickler.dump(value)
        if pickler.homeless.keys() <= homeless.keys():
            return stream.getvalue(), pickler
        homeless |= pickler.homeless


def pickled(function: Callable[..., Any], refusals: Refusals, patches: Set[Place] = frozenset()) -> bytes:
    """`patches` are those that `patches_in_state` has found. Raises whatever pickling does."""
    payload, pickler = _dumped((function, refusals))
    attributes, sharing, state = attributes_read(
        function, patches, cache(_is_importable), lambda own: _dumped(own)[0]
    )
    torch = sys.modules.get("torch")
    libraries = sorted(torch.ops.loaded_libraries) if torch else []
    path = [str(Path(folder).absolute()) for folder in sys.path]
    # Each is pickled apart, since reading it may import its library.
    settings = {
        name: cloudpickle.dumps(own)
        for name in ARRAY_LIBRARIES
        if sys.modules.get(name) and (own := library_class(name).settings())
    }
    imports = list(pickler.imports)
    return pickle.dumps(
        (path, pickler.sources, imports, libraries, settings, attributes, sharing, state, payload)
    )


def unpickled(data: bytes) -> tuple[Callable[..., Any], Refusals, list[str]]:
    """It also gives the caller's settings to the array libraries that are loaded, and returns their names."""
    path, sources, imports, libraries, settings, attributes, sharing, state, payload = pickle.loads(data)
    sys.path[:0] = [folder for folder in path if folder not in sys.path]
    linecache.cache.update(sources)
    for name in imports:
        with suppress(Exception):  # If the function needs the module, loading or calling it will say so.
            import_module(name)
    for library in libraries:
        import_module("torch").ops.load_library(library)
    _adopt(settings)  # Without x64, JAX would narrow the arrays that the function holds.
    function, refusals = pickle.loads(payload)
    Patches.apply(attributes, sharing)
    Patches.remember(state)
    return function, refusals, _adopt(settings)  # An import may have loaded a library, or changed a setting.


def needs_patches(data: bytes) -> bool:
    *_, attributes, sharing, _, _ = pickle.loads(data)
    return Patches.are_needed(attributes, sharing)


def patches_in_state(data: bytes, has_failed: bool = False) -> set[Place]:
    *_, state, _ = pickle.loads(data)
    return Patches.among(state, has_failed)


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
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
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
        elif is_strided(value):
            return reduced_with_strides(value)
        elif _lacks_storage_type(value):
            words = value.view(getattr(import_module("torch"), f"int{8 * value.itemsize}"))
            return _viewed, (words, value.dtype)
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


def _lacks_storage_type(value: Any) -> bool:
    """PyTorch pickles a tensor of a newer dtype, such as fp8, but cannot read that back."""
    is_tensor = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
    return is_tensor and bool(re.match(r"torch\.(float[48]_|uint(16|32|64))", str(value.dtype)))


def _viewed(tensor: Any, dtype: Any) -> Any:
    return tensor.view(dtype)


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
