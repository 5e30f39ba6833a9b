"""Loading the function of a `function` step, in an executor."""

import os
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

from muster import Context, Device, Instance, LoadError
from muster.model.expressions import Values
from muster.model.steps import FunctionStep
from muster_sweep.checks.buffers import Testbed
from muster_sweep.functions.call import Call, traceback_of
from muster_sweep.functions.libraries import Library, library_class
from muster_sweep.functions.pool import NAN, Pool

#: The least alignment of what the libraries' own allocators return.
_HOST_ALIGNMENT, _DEVICE_ALIGNMENT = 64, 256


def unguarded(instance: Instance) -> str:
    """What a pass of this instance does not cover, if anything."""
    if any(step.arrays == "jax" for step in instance.functions):
        return (
            "The inputs are fenced. What JAX allocates is not, so a stray access to an output, "
            "or to an input that the function has transposed or padded, may go unseen."
        )
    return ""


class Functions:
    """One process's array libraries, and the pool from which they allocate."""

    #: Whether this process has begun to load a function.
    have_begun = False

    def __init__(self, context: Context, device: Device, memory: int) -> None:
        self._context, self._device = context, device
        self._pool = Pool(context, _HOST_ALIGNMENT if device.target == "host" else _DEVICE_ALIGNMENT, memory)
        self._libraries: dict[str, Library] = {}
        self._settings: dict[str, object] = {}

    def begin(self, testbed: Testbed) -> None:
        """Allocations hold the output's own poison, so an element that is never written is seen as that."""
        if self._libraries:
            out, pool = testbed.output, self._pool
            poison = out.constant.to_bytes(-(-out.dtype.number.width // 8), "little")
            pool.poison = poison * max(4 // len(poison), 1) if out.constant else NAN
            pool.is_fenced = testbed.case.fenced == "all"

    def have_changed_settings(self) -> bool:
        """Whether a library's global settings are neither those with which it started nor a caller's."""
        return any(library.settings() != self._settings[name] for name, library in self._libraries.items())

    def load(self, instance: Instance, step: FunctionStep) -> Callable[[Values], None]:
        """Raises LoadError."""
        Functions.have_begun = True
        # Threads that spin between small calls make those many times slower on a busy machine.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        try:
            if step.arrays not in self._libraries:  # Its allocator must be in place before any array exists.
                self._libraries[step.arrays] = library_class(step.arrays)(
                    self._context, self._device, self._pool
                )
                self._settings[step.arrays] = self._libraries[step.arrays].settings()
            if step.is_pickled:
                from muster_sweep.functions.pickling import unpickled

                function, refusals, adopted = unpickled(step.file.read_bytes())
                self._settings |= {name: library_class(name).settings() for name in adopted}
            else:
                function, refusals = _imported(step)
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            raise LoadError(f"the function cannot be loaded:\n{traceback_of(error)}") from None
        finally:
            sys.stdout.flush()
        return Call(function, refusals, instance, step, self._libraries[step.arrays], self._pool)


def _imported(step: FunctionStep) -> tuple[Callable[..., Any], tuple[type[BaseException], ...]]:
    package = step.name.partition(":")[0].partition(".")[0]
    if sys.path[:1] != [step.folder] and PathFinder.find_spec(package, [step.folder]):
        sys.path.insert(0, step.folder)
    function = pkgutil.resolve_name(step.name)
    refusals = [
        pkgutil.resolve_name(name if {":", "."} & set(name) else f"builtins:{name}") for name in step.refusals
    ]
    if not callable(function):
        raise LoadError(f"{step.name} is not a function")
    for name, refusal in zip(step.refusals, refusals, strict=True):
        if not (isinstance(refusal, type) and issubclass(refusal, BaseException)):
            raise LoadError(f"the refusal {name} is not an exception")
    return function, tuple(refusals)
