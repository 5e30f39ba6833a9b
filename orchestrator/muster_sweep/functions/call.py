"""One call of a function: its arguments as arrays, what it returns, and what it raises."""

import math
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from muster import DeviceFault, DType, Instance, LaunchError, LoadError, Unsupported
from muster.launch.binding import buffer_sizes
from muster.model.expressions import Values
from muster.model.parameters import runtime_parameters
from muster.model.signature import SCALARS
from muster.model.steps import FunctionStep
from muster.model.tensors import Tensor
from muster_sweep.functions.libraries import Library, View
from muster_sweep.functions.parameters import arguments_of
from muster_sweep.functions.pool import Pool
from muster_sweep.functions.views import view_of

#: The most frames of a traceback that are shown, from the innermost.
_FRAMES = 12
_OWN_FILES = (str(Path(__file__).parent), "<frozen importlib")


def traceback_of(error: BaseException) -> str:
    """As Python prints it, without Muster's own frames."""
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(_OWN_FILES)][
        -_FRAMES:
    ]
    return "".join(described.format()).rstrip()


def _bytes(pointer: int, size: int) -> View:
    return View(pointer, DType.u8, (size,), (1,))


def _squeezed(shape: Iterable[int]) -> list[int]:
    return [size for size in shape if size != 1]


class Call:
    def __init__(
        self,
        function: Callable[..., Any],
        refusals: tuple[type[BaseException], ...],
        instance: Instance,
        step: FunctionStep,
        library: Library,
        pool: Pool,
        on_unguarded: Callable[[], object],
        patches: Sequence[str],
    ) -> None:
        """Raises LoadError if the function does not fit the instance.

        `on_unguarded` is called if the function returns an array that is in none of Muster's memory.
        `patches` name the values that this process has taken from a caller.
        """
        self._on_unguarded, self._patches = on_unguarded, patches
        self._function, self._refusals, self._library, self._pool = function, refusals, library, pool
        self._computation, self._is_in_place = instance.computation, bool(instance.alias)
        self._prepares = step in instance.prepare
        self._sizes = partial(buffer_sizes, instance.signature.buffers, instance.let)
        self._arguments = arguments_of(function, instance)
        self._names = list(dict.fromkeys(self._arguments.variables))
        self._evaluate = instance.scope.compile(*self._names, instance.workspace)
        #: Those that it returns. It writes to the others.
        self._outputs = [tensor for tensor in self._computation.outputs if tensor.name not in self._names]
        self._buffers = list(dict(instance.signature.buffers))
        self._returns = not set(self._buffers) & set(self._names) if self._prepares else bool(self._outputs)
        self._is_one_of_several = len(instance.launch) > 1 and len(self._outputs) < len(
            self._computation.outputs
        )
        self._is_batched = step.batched or "batch" in instance.scope.mentions(*step.uses)
        self._is_batched |= bool(instance.signature.groups)
        self._check(instance)

    def _check(self, instance: Instance) -> None:
        taken = instance.scope.mentions(*self._names)
        for name in sorted(taken & {"batch", "split_k"} - runtime_parameters(instance)):
            raise LoadError(f"the function takes {name}, so its step needs `uses: [{name}]`")
        for name in SCALARS if len(instance.launch) == 1 and not self._prepares else ():
            if name in self._computation.variables and name not in taken:
                raise LoadError(f"the epilogue reads {name}, but the function has no parameter of that name")
        if not self._returns and not self._library.is_mutable:
            raise LoadError("its arrays cannot be written to, so the function must return its output")
        for tensor in instance.tensors:
            self._library.dtype(tensor.dtype if tensor.dtype.bits >= 8 else DType.u8)

    def __call__(self, values: Values) -> None:
        """Raises one of the errors of a case, or DeviceFault."""
        try:
            with self._library.working_on(values["stream"], [t.dtype for t in self._computation.tensors]):
                self._call(values)
        except (Unsupported, LaunchError) as error:
            # Its traceback holds the function's arrays, which must be freed before they are examined.
            failure: Exception | None = type(error)(str(error))
        except Exception:  # On a device that has faulted, the library's own calls fail too.
            self._pool.settle()
            raise
        else:
            failure = None
        sys.stdout.flush()
        self._pool.settle()  # A device's fault, or a lack of memory, is the cause of any exception.
        if failure:
            raise failure

    def _call(self, values: Values) -> None:
        *numbers, workspace = self._evaluate(values)
        given = {
            name: self._argument(name, number, values, workspace)
            for name, number in zip(self._names, numbers, strict=True)
        }
        positional = [given[name] for name in self._arguments.positional]
        keywords = {parameter: given[name] for parameter, name in self._arguments.keywords.items()}
        try:
            with self._library.guarding(), self._pool.guarding():
                result = self._function(*positional, **keywords)
            if self._returns and self._prepares:
                self._store_buffers(result, values)
            elif self._returns and not (result is None and (self._is_in_place or self._is_one_of_several)):
                self._store(result, values)
        except (DeviceFault, Unsupported, LaunchError):
            raise
        except self._refusals as error:
            raise Unsupported(f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(": ")) from None
        except (Exception, SystemExit) as error:
            if self._patches:
                error.add_note(f"It ran with its caller's {', '.join(self._patches[:_FRAMES])}.")
            raise LaunchError(traceback_of(error)) from None

    def _argument(self, name: str, number: Any, values: Values, workspace: int) -> Any:
        view = self._memory(name, number, values, workspace)
        return self._library.array(view) if view else number

    def _memory(self, name: str, number: Any, values: Values, workspace: int) -> View | None:
        """None for an argument that is a number."""
        if tensor := self._computation.by_name.get(name):
            return self._view(tensor, values)
        if name == "workspace" or name in self._buffers:
            return _bytes(number, self._sizes(values).get(name, int(workspace)))
        return None

    def _view(self, tensor: Tensor, values: Values) -> View:
        return view_of(self._computation, tensor, values, self._is_batched)

    def _store_buffers(self, result: Any, values: Values) -> None:
        """It returns arrays of any dtype and shape, by their names, or just that of the only buffer."""
        sizes, library = self._sizes(values), self._library
        arrays = (
            result if isinstance(result, Mapping) else dict.fromkeys(sizes if len(sizes) == 1 else (), result)
        )
        if not arrays or not arrays.keys() <= sizes.keys() or not all(map(library.is_array, arrays.values())):
            raise LaunchError(
                f"it must take one of {', '.join(sizes)}, or return {library.name} arrays by those names"
            )
        for name, array in arrays.items():
            if len(data := array.flatten().view(library.dtype(DType.u8))) != sizes[name]:
                raise LaunchError(f"it returned {len(data):,} bytes, but {name} has {sizes[name]:,}")
            self._check_place(array, values)
            library.store(data, _bytes(values[name], sizes[name]))

    def _store(self, result: Any, values: Values) -> None:
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) != len(self._outputs):
            names = ", ".join(tensor.name for tensor in self._outputs)
            raise LaunchError(f"it returned {len(results)} values, but its outputs are: {names}")
        for tensor, array in zip(self._outputs, results, strict=True):
            view, library = self._view(tensor, values), self._library
            if not library.is_array(array):
                kind = "None" if array is None else f"a {type(array).__module__}.{type(array).__qualname__}"
                raise LaunchError(
                    f"it returned {kind}; it must return a {library.name} array, or take `{tensor.name}`"
                )
            if tensor.is_broadcast and _squeezed(array.shape) == _squeezed(view.shape):
                array = array.reshape(view.shape)  # A statistic may come with its reduced axes, or without.
            for what, found, expected in (
                ("shape", tuple(array.shape), view.shape),
                ("dtype", array.dtype, library.dtype(view.dtype)),
                ("device", library.device_of(array), library.device),
            ):
                if found != expected:
                    raise LaunchError(
                        f"it returned an array whose {what} is {found}, but {tensor.name}'s is {expected}"
                    )
            self._check_place(array, values)
            library.store(array, view)

    def _check_place(self, array: Any, values: Values) -> None:
        if not math.prod(array.shape) or self._pool.holds(address := self._library.address_of(array)):
            return
        *numbers, workspace = self._evaluate(values)
        views = (self._memory(*given, values, workspace) for given in zip(self._names, numbers, strict=True))
        if not any(view and 0 <= address - view.pointer < view.size for view in views):
            self._on_unguarded()
