"""Running an instance's steps on an open device."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from muster.devices.context import Context, DeviceFault, Kernel, LaunchError, LoadError
from muster.devices.modules import ModuleCache
from muster.errors import MusterError, Unsupported
from muster.launch.binding import Binder, BoundStep, ScalarAddress, Stage
from muster.launch.native import NativeCall, kernel_call
from muster.launch.shared_objects import SharedObject, VendorLibrary
from muster.model import arguments
from muster.model.arguments import Parameter
from muster.model.expressions import Scope, Values, scope_of, used
from muster.model.instance import Instance, InstanceStep, Step
from muster.model.steps import Argument, CallStep, FunctionStep, KernelStep, LibraryStep
from muster.model.tensor_maps import TensorMap

#: Queues an instance's steps, with the values and on the stream that they were bound to.
Enqueue = Callable[[], None]
#: Queues a step, given its values and a stream. A tensor map's value is its address.
Start = Callable[[Sequence[Any], int], None]
#: Runs what queues one step, amid other work on the step's stream.
Surround = Callable[[Enqueue], None]
#: Imports an instance's function, and returns what calls it with the instance's variables.
LoadFunction = Callable[[Instance, FunctionStep], Callable[[Values], None]]


_C_TYPES: dict[str, Any] = {
    "ptr": ctypes.c_void_p,
    "bool": ctypes.c_bool,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
}
_C_TYPES |= {
    name: type(name, (ctypes.Structure,), {"_fields_": [("real", _C_TYPES[part]), ("imag", _C_TYPES[part])]})
    for name, part in arguments.COMPLEX.items()
}


_HOST_LIBRARIES, _VENDOR_LIBRARIES = ModuleCache(SharedObject), ModuleCache(VendorLibrary)


@lru_cache(maxsize=4096)
def _prototypes(args: tuple[Argument, ...]) -> list[Any]:
    """The types of a library's function, of its `supports` and of its `workspace_size`."""
    types = [_C_TYPES[argument.type] for argument in args]
    return [ctypes.CFUNCTYPE(result, *types) for result in (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)]


@lru_cache(maxsize=4096)
def _packer(args: tuple[Argument, ...], parameters: tuple[Parameter, ...] | None) -> Callable[..., bytes]:
    return arguments.layout(args, parameters).pack


_mentions = lru_cache(maxsize=4096)(Scope.mentions)
_LAST_ERROR, _ERROR_NAME = ctypes.CFUNCTYPE(ctypes.c_int), ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)


class _Library:
    def __init__(self, step: LibraryStep, find: Callable[[str], int]) -> None:
        run, supports, size = _prototypes(step.args)
        self._step = step
        self._has_complex = any(argument.type in arguments.COMPLEX for argument in step.args)
        self._address = find(step.symbol)
        self._run = run(self._address)
        self._supports = step.supports and supports(find(step.supports))
        self._size = step.workspace_size and size(find(step.workspace_size))
        #: The functions that clear and name the last error, in each GPU runtime that it links to.
        self._runtimes = []
        for prefix in ("cuda", "hip"):
            with suppress(LoadError):
                last, name = find(f"{prefix}GetLastError"), find(f"{prefix}GetErrorName")
                self._runtimes.append((_LAST_ERROR(last), _ERROR_NAME(name)))

    def take_error(self) -> str:
        for last_error, name in self._runtimes:
            if status := last_error():
                return f"{self._step.symbol} left {name(status).decode()} behind as the runtime's last error"
        return ""

    def _arguments(self, members: Sequence[Any]) -> Sequence[Any]:
        if not self._has_complex:
            return members
        rest = iter(members)
        types = (argument.type for argument in self._step.args)
        return [_C_TYPES[t](next(rest), next(rest)) if t in arguments.COMPLEX else next(rest) for t in types]

    def workspace_size(self, members: tuple[Any, ...]) -> int:
        """Raises Unsupported if the library refuses the problem."""
        values = self._arguments(members)
        if self._supports and (reason := self._supports(*values)) is not None:
            raise Unsupported(reason.decode(errors="replace") or f"{self._step.supports} refuses it")
        return int(self._size(*values)) if self._size else 0

    def native_call(self, members: Sequence[Any]) -> NativeCall:
        if self._has_complex:
            raise Unsupported("native threads cannot pass its complex arguments")
        types = (argument.type for argument in self._step.args)
        return NativeCall(
            self._address, tuple(zip(types, members, strict=True)), self._step.returns == "status"
        )

    def run(self, members: Sequence[Any], stream: int) -> None:
        status = self._run(*self._arguments(members))
        if status and self._step.returns == "status":
            raise LaunchError(f"{self._step.symbol} returned {status}")


class Launcher:
    """An instance whose binaries are loaded. Its sources must have been built."""

    def __init__(
        self,
        instance: Instance,
        context: Context,
        scalar_address: ScalarAddress,
        load_function: LoadFunction | None = None,
    ) -> None:
        self._context = context
        self._binder = Binder(instance, scalar_address)
        self.bind, self.buffer_sizes = self._binder.bind, self._binder.buffer_sizes
        self._kernels: dict[int, tuple[Kernel, Callable[..., bytes]]] = {}
        self._libraries: dict[int, _Library] = {}
        self._functions = _load_functions(instance, load_function)
        self.has_functions = bool(self._functions)
        self.has_python = any(isinstance(step, CallStep | FunctionStep) for step in instance.all_steps())
        #: Whether a stage's work all goes to the stream that is given, so it can be overlapped or captured.
        self.keeps_to_stream = {
            Stage.prepare: keeps_to_stream(instance, instance.prepare),
            Stage.launch: keeps_to_stream(instance, instance.launch),
        }
        self._has_workspace = instance.workspace != "0"
        self._unloads: list[Callable[[], None]] = []
        shared_objects = _HOST_LIBRARIES if instance.target == "host" else _VENDOR_LIBRARIES
        try:
            for step in instance.all_steps():
                if isinstance(step, KernelStep):
                    self._kernels[id(step)] = self._load_kernel(step)
                elif isinstance(step, LibraryStep):
                    self._libraries[id(step)] = _Library(step, partial(self._load, shared_objects, step))
        except LoadError:
            self.close()
            raise
        self.has_libraries = bool(self._libraries)

    def _load(self, source: Context | ModuleCache[int], step: KernelStep | LibraryStep, symbol: str) -> Any:
        assert isinstance(step.binary, str)
        loaded = source.load(step.binary, symbol)
        self._unloads.append(partial(source.unload, step.binary))
        return loaded

    def _load_kernel(self, step: KernelStep) -> tuple[Kernel, Callable[..., bytes]]:
        kernel = self._load(self._context, step, step.symbol)
        try:
            return kernel, _packer(step.args, None if kernel.parameters is None else tuple(kernel.parameters))
        except MusterError as error:
            raise LoadError(f"{step.symbol} in {step.binary}: {error}") from None

    def close(self) -> None:
        """Unload the files that no other launcher uses. Nothing that it has bound may run afterwards."""
        self._kernels, self._libraries, self._functions = {}, {}, {}
        while self._unloads:
            self._unloads.pop()()

    def take_error(self) -> str:
        """Clear any error that its libraries left for the next caller of a GPU runtime, and describe it."""
        return "; ".join(filter(None, (library.take_error() for library in self._libraries.values())))

    def workspace_size(self, values: Values) -> int:
        """The bytes that a problem needs. Raises Unsupported. Call it before `launching`."""
        size = 0
        if self._has_workspace:
            self._binder.check_requires(values)
            size = self._binder.workspace_size(values)
        if self._libraries:
            for bound in self._binder.bind(values):
                if isinstance(bound.step, LibraryStep):
                    size = max(size, self._libraries[id(bound.step)].workspace_size(bound.values))
        return size

    def launching(
        self, values: Values, stage: Stage = Stage.launch, surround: Surround | None = None
    ) -> Enqueue:
        """A function that queues the steps, and may be called again and again. Raises Unsupported."""
        runs = [
            self._enqueuer(bound, values["stream"], stage, surround)
            for bound in self._binder.bind(values, stage)
        ]
        if len(runs) == 1:
            return runs[0]

        def run_all() -> None:
            for run in runs:
                run()

        return run_all

    def native_calls(self, values: Values) -> list[NativeCall]:
        """What `launching` would queue on the host. Raises Unsupported."""
        calls = []
        for bound in self._binder.bind(values, Stage.launch):
            if isinstance(bound.step, CallStep | FunctionStep):
                raise Unsupported("native threads cannot call a Python step")
            if bound.launch:
                kernel, pack = self._kernels[id(bound.step)]
                calls.append(kernel_call(kernel, bound.launch, pack(*bound.values)))
            else:
                calls.append(self._libraries[id(bound.step)].native_call(bound.values))
        return calls

    def _enqueuer(self, bound: BoundStep, stream: int, stage: Stage, surround: Surround | None) -> Enqueue:
        if bound.launch and self.keeps_to_stream[stage] and TensorMap not in map(type, bound.values):
            kernel, pack = self._kernels[id(bound.step)]
            run = partial(kernel.launch, bound.launch, pack(*bound.values), stream)
            return partial(surround, run) if surround else run
        return partial(self.starter(bound, stage, surround), with_addresses(bound), stream)

    def starter(self, bound: BoundStep, stage: Stage, surround: Surround | None = None) -> Start:
        """A function that queues a bound step, perhaps with other pointers. Raises Unsupported."""
        start, synchronize = self._starter(bound), self._context.synchronize
        if surround:
            start = partial(_surrounded, surround, start)

        def synchronized(members: Sequence[Any], stream: int) -> None:
            """The step's work may go to any stream, so wait for the device before it and after it."""
            synchronize()
            start(members, stream)
            synchronize()

        return start if self.keeps_to_stream[stage] else synchronized

    def _starter(self, bound: BoundStep) -> Start:
        if isinstance(bound.step, CallStep):
            return partial(_call, bound.step)
        if isinstance(bound.step, FunctionStep):
            call = self._functions[bound.step, bound.values[0]]
            return lambda members, stream: call(members[1])
        if not (geometry := bound.launch):
            return self._libraries[id(bound.step)].run
        kernel, pack = self._kernels[id(bound.step)]
        launch = kernel.launch
        maps = [(i, self._context.tensor_map(v)) for i, v in enumerate(bound.values) if type(v) is TensorMap]

        def start(members: Sequence[Any], stream: int) -> None:
            if maps:
                members = list(members)
                for position, encode in maps:
                    members[position] = encode(members[position])
            launch(geometry, pack(*members), stream)

        return start


def _surrounded(surround: Surround, start: Start, members: Sequence[Any], stream: int) -> None:
    surround(partial(start, members, stream))


def keeps_to_stream(instance: Instance, steps: Sequence[Step], functions_do: bool = False) -> bool:
    """Whether each step is given a stream. A function has one only as its library's current stream."""

    def keeps(step: Step) -> bool:
        if isinstance(step, InstanceStep) and step.callee:
            return keeps_to_stream(step.callee, step.callee.launch, functions_do)
        if isinstance(step, LibraryStep | CallStep):
            scope = scope_of(used(dict(instance.let), texts := step.expressions()))
            return "stream" in _mentions(scope, *texts)
        return not isinstance(step, FunctionStep) or (functions_do and step.arrays != "jax")

    return all(map(keeps, steps))


def _load_functions(
    instance: Instance, load: LoadFunction | None
) -> dict[tuple[FunctionStep, int], Callable[[Values], None]]:
    """By step and owner, since instances of different types may share a step."""
    functions = {}
    callees = [step.callee for step in instance.all_steps() if isinstance(step, InstanceStep) and step.callee]
    for owner in (instance, *callees):
        for step in owner.steps:
            if isinstance(step, FunctionStep):
                if not load:
                    raise LoadError("a `function` step can be checked, but neither timed nor called")
                functions[step, id(owner)] = load(owner, step)
    return functions


def with_addresses(bound: BoundStep) -> list[Any]:
    """A step's values, as its starter takes them."""
    return [value.address if type(value) is TensorMap else value for value in bound.values]


def _call(step: CallStep, values: Sequence[Any], stream: int) -> None:
    assert step.function
    try:
        step.function(**dict(zip(step.uses, values, strict=True)))
    except (DeviceFault, Unsupported):
        raise
    except Exception as error:
        raise LaunchError(f"{step.name} raised {type(error).__name__}: {error}") from None
