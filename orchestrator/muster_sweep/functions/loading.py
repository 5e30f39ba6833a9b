"""Loading the function of a `function` step, in an executor."""

import os
import pkgutil
import sys
from collections.abc import Callable
from functools import cached_property, partial
from importlib.machinery import PathFinder
from typing import Any

from muster import Context, Device, Instance, LoadError
from muster.model.expressions import Values
from muster.model.steps import FunctionStep
from muster_sweep.checks.buffers import Testbed
from muster_sweep.functions.call import Call, traceback_of
from muster_sweep.functions.device_pool import DevicePool
from muster_sweep.functions.host_pool import HostPool
from muster_sweep.functions.libraries import Library, library_class
from muster_sweep.functions.pool import NAN, Pool

_UNGUARDED = (
    "It returns an array that is not in guarded memory, so an element that it never stores, "
    "or a stray access beside that array, may go unseen."
)


class Functions:
    """One process's array libraries, and the pool from which they allocate."""

    #: Whether this process has begun to load a function.
    have_begun = False

    def __init__(self, context: Context, device: Device, memory: int) -> None:
        self._context, self._device, self._memory = context, device, memory
        self._libraries: dict[str, Library] = {}
        self._settings: dict[str, object] = {}
        #: What a pass does not cover, by an instance's pack and name.
        self.remarks: dict[tuple[str, str], str] = {}

    @cached_property
    def _pool(self) -> Pool:
        return (HostPool if self._device.target == "host" else DevicePool)(self._context, self._memory)

    def begin(self, testbed: Testbed) -> None:
        """Allocations hold the output's own poison, so an element that is never written is seen as that."""
        if self._libraries:
            out = testbed.output
            poison = out.constant.to_bytes(-(-out.dtype.number.width // 8), "little")
            poison = poison * max(4 // len(poison), 1) if out.constant else NAN
            self._pool.configure(poison, is_fenced=testbed.case.fenced == "all")

    def remark_on(self, instance: Instance) -> str:
        return self.remarks.get((instance.pack, instance.name), "")

    def have_changed_settings(self) -> bool:
        """Whether a library's global settings are neither those with which it started nor a caller's.

        So they are if a function on other arrays has started XLA, since it is then too late to guard that.
        """
        bridge = sys.modules.get("jax._src.xla_bridge")
        if bridge and "jax" not in self._libraries and bridge.backends_are_initialized():
            return True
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
            self._pool.configure(NAN, is_fenced=True)
            if step.is_pickled:
                from muster_sweep.functions.patches import Patches
                from muster_sweep.functions.pickling import unpickled

                if not step.file.exists():
                    raise LoadError(f"{step.file} is no longer in the cache; run the check again")
                function, refusals, adopted = unpickled(step.file.read_bytes())
                self._settings |= {name: library_class(name).settings() for name in adopted}
                patches = Patches.applied
            else:
                function, refusals = _imported(step)
                patches = []
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            raise LoadError(f"the function cannot be loaded:\n{traceback_of(error)}") from None
        finally:
            sys.stdout.flush()
        remark = partial(self.remarks.setdefault, (instance.pack, instance.name), _UNGUARDED)
        return Call(
            function, refusals, instance, step, self._libraries[step.arrays], self._pool, remark, patches
        )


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
