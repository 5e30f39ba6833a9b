"""Running an instance's steps on an open device."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from muster import arguments
from muster.backend import Context, DeviceFault, Kernel, LaunchError, LoadError
from muster.binding import Binder, Bound, ScalarAddress
from muster.errors import MusterError, Unsupported
from muster.expressions import Values
from muster.instance import Instance
from muster.steps import CallStep, KernelStep, LibraryStep

Run = Callable[[], None]


class _Complex(ctypes.Structure):
    _fields_ = (("real", ctypes.c_float), ("imag", ctypes.c_float))


_C_TYPES: dict[str, Any] = {
    "ptr": ctypes.c_void_p,
    "bool": ctypes.c_bool,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    "cf32": _Complex,
}


def open_function(path: str, symbol: str, result: Any, parameters: list[Any]) -> Any:
    """A function of a shared object. Raises LoadError."""
    try:
        function = ctypes.CDLL(path)[symbol]
    except OSError as error:
        raise LoadError(str(error)) from None
    except AttributeError:
        raise LoadError(f'{path} has no symbol {symbol!r}; a C++ function needs extern "C"') from None
    function.restype, function.argtypes = result, parameters
    return function


class _Library:
    def __init__(self, step: LibraryStep, path: str) -> None:
        types = [_C_TYPES[argument.type] for argument in step.args]
        self._step = step
        self._run = open_function(path, step.symbol, ctypes.c_int, types)
        self._supports = step.supports and open_function(path, step.supports, ctypes.c_char_p, types)
        self._size = step.workspace_size and open_function(path, step.workspace_size, ctypes.c_size_t, types)

    def _arguments(self, members: tuple[Any, ...]) -> list[Any]:
        rest = iter(members)
        return [_Complex(next(rest), next(rest)) if a.type == "cf32" else next(rest) for a in self._step.args]

    def workspace_size(self, members: tuple[Any, ...]) -> int:
        """Raises Unsupported if the library refuses the problem."""
        values = self._arguments(members)
        if self._supports and (reason := self._supports(*values)) is not None:
            raise Unsupported(reason.decode(errors="replace") or f"{self._step.supports} refuses it")
        return int(self._size(*values)) if self._size else 0

    def run(self, members: tuple[Any, ...]) -> None:
        if status := self._run(*self._arguments(members)):
            raise LaunchError(f"{self._step.symbol} returned {status}")


class Launcher:
    """An instance whose binaries are loaded. Its sources must have been built."""

    def __init__(self, instance: Instance, context: Context, scalar_address: ScalarAddress) -> None:
        self._context = context
        self._binder = Binder(instance, scalar_address)
        self._kernels: dict[int, tuple[Kernel, Callable[..., bytes]]] = {}
        self._libraries: dict[int, _Library] = {}
        #: Whether all work goes to the stream that is given, so that it can be overlapped or captured.
        self.keeps_to_stream = True
        for step in instance.all_steps():
            if isinstance(step, KernelStep):
                self._kernels[id(step)] = self._load(step)
            elif isinstance(step, LibraryStep):
                self._libraries[id(step)] = _Library(step, _file(step))
            if isinstance(step, LibraryStep | CallStep):
                self.keeps_to_stream &= "stream" in instance.scope.mentions(*step.expressions())
        self._has_workspace = instance.workspace != "0"

    def _load(self, step: KernelStep) -> tuple[Kernel, Callable[..., bytes]]:
        kernel = self._context.load(_file(step), step.symbol)
        try:
            return kernel, arguments.layout(step.args, kernel.parameters).pack
        except MusterError as error:
            raise LoadError(f"{step.symbol} in {step.binary}: {error}") from None

    def workspace_size(self, values: Values) -> int:
        """The bytes that a problem needs. Raises Unsupported. Call it before `prepare`."""
        size = 0
        if self._has_workspace:
            self._binder.check_requires(values)
            size = self._binder.workspace_size(values)
        if self._libraries:
            for bound in self._binder.bind(values):
                if isinstance(bound.step, LibraryStep):
                    size = max(size, self._libraries[id(bound.step)].workspace_size(bound.values))
        return size

    def prepare(self, values: Values) -> Run:
        """A function that queues the steps, and may be called again and again. Raises Unsupported."""
        runs = [self._prepare(bound, values["stream"]) for bound in self._binder.bind(values)]
        if not self.keeps_to_stream:  # Its work may go to any stream, so fence it off on both sides.
            runs = [part for run in runs for part in (self._context.synchronize, run)]
            runs.append(self._context.synchronize)
        if len(runs) == 1:
            return runs[0]

        def run_all() -> None:
            for run in runs:
                run()

        return run_all

    def _prepare(self, bound: Bound, stream: int) -> Run:
        if bound.launch:
            kernel, pack = self._kernels[id(bound.step)]
            return partial(kernel.launch, bound.launch, pack(*bound.values), stream)
        if isinstance(bound.step, CallStep):
            return partial(_call, bound.step, dict(zip(bound.step.uses, bound.values, strict=True)))
        return partial(self._libraries[id(bound.step)].run, bound.values)


def _file(step: KernelStep | LibraryStep) -> str:
    assert isinstance(step.binary, str)
    if not Path(step.binary).is_file():
        raise LoadError(f"{step.binary} does not exist")
    return step.binary


def _call(step: CallStep, values: dict[str, Any]) -> None:
    assert step.function
    try:
        step.function(**values)
    except (DeviceFault, Unsupported):
        raise
    except Exception as error:
        raise LaunchError(f"{step.name} raised {type(error).__name__}: {error}") from None
