"""Calling an instance on a program's own arrays."""

import cmath
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from numbers import Complex
from typing import Any, TypeVar

from muster.calling.array_layout import ArrayProblem, problem_of, values_for
from muster.calling.arrays import CPU, PRODUCERS, Array, described, ordinary, stream_handle
from muster.calling.bound_calls import BoundCall, bind_call
from muster.calling.device_cache import Checked, ContextCache, DeviceCache, cache_of, device_name
from muster.calling.kept import Kept
from muster.calling.ordering import launch_in_order
from muster.calling.overlaps import AddressCheck, address_check
from muster.errors import MusterError, Unsupported
from muster.launch.binding import Binder
from muster.launch.launching import Launcher
from muster.model.instance import Instance
from muster.model.problems import parse_scalar

T = TypeVar("T")
#: One way to run a call: an instance, its required files (None for any), its split_k, and the problem.
Choice = tuple[Instance, Checked | None, int, ArrayProblem]

MAX_BOUND_CALLS = 4096
_REASONS_SHOWN = 4
#: The strictest alignment that a tensor map asks of an address.
_LEAST_MODULUS = 32
#: One call runs at a time, since exports, bound calls and kernels all reuse their buffers.
_LOCK = threading.RLock()


class _DeviceCaches(dict[int, DeviceCache]):
    def __missing__(self, device: int) -> DeviceCache:
        return self.setdefault(device, cache_of(ordinary(device)))


_DEVICE_CACHES = _DeviceCaches()


class Dispatcher(ABC):
    """Keeps a bound call for each kind of call, so that a repeat costs little more than its launch."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        alignments = (
            size
            for instance in instances
            for name, size in instance.align
            if name in instance.computation.by_name
        )
        self._modulus = max([_LEAST_MODULUS, *alignments])
        self._kept = Kept()
        self._bound_calls: dict[tuple[Any, ...], tuple[AddressCheck, BoundCall]] = {}
        self._launchers: dict[tuple[ContextCache, Instance, Checked | None], Launcher] = {}

    def __call__(self, *inputs: Any, out: T, alpha: complex = 1, beta: complex = 1, stream: Any = None) -> T:
        """Queue `out = epilogue(...)` for the inputs a, b, d0, …, scale_a, …, and return out."""
        if stream is not None and type(stream) is not int:
            stream = stream_handle(stream)
        with _LOCK:
            out_producer, modulus = PRODUCERS[type(out)], self._modulus
            out_address, descriptor, owner = out_producer.export_out(out, stream)
            cache = _DEVICE_CACHES[device := descriptor[0]]
            if not (context := cache.interop.current_context()):
                with cache.interop.make_current():
                    return self(*inputs, out=out, alpha=alpha, beta=beta, stream=stream)
            out_stream = out_producer.current_stream(device)
            queue = (out_stream or 0) if stream is None else stream
            # The key has three items, then three for each input and two for out. An array's first item is
            # its descriptor. The key holds only an address's alignment, and whether it equals out's.
            key: list[Any] = [context, alpha, beta]
            pointers, owners, library = [], [owner], out_producer.library
            other_streams = [] if out_stream == queue else [out_stream]
            for array in inputs:
                producer = PRODUCERS[type(array)]
                address, input_descriptor, owner = producer.export(array, queue)
                key += input_descriptor, address % modulus, address == out_address
                pointers.append(address)
                owners.append(owner)
                if producer.library != library:
                    other_streams.append(producer.current_stream(input_descriptor[0]))
            key += descriptor, out_address % modulus
            pointers.append(out_address)
            try:
                known = self._bound_calls.get(frozen_key := tuple(key))
            except TypeError:  # A scalar that is no number, which `_choose` explains.
                known = None
            if known:
                check, call = known
                check(pointers)
            else:
                with cache.interop.relax_capture():
                    arrays = list(map(described, pointers, key[3::3]))
                    _, check, call = self._choose(cache, arrays, alpha, beta)
                if len(self._bound_calls) == MAX_BOUND_CALLS:
                    del self._bound_calls[next(iter(self._bound_calls))]
                self._bound_calls[frozen_key] = check, call
                call = partial(_run_first, cache, call)
            if other_streams and device != CPU:
                launch_in_order(
                    partial(call, pointers, queue), cache.interop, queue, other_streams, stream is None
                )
            else:
                call(pointers, queue)
            if out_producer.mark_written:
                out_producer.mark_written(out)
            return out

    def prepare(self, *inputs: Any, out: Any, alpha: complex = 1, beta: complex = 1) -> None:
        """Run the `prepare` steps of this call, and keep the result for later calls on the same inputs.

        out is not written. Call this again whenever the contents of an input that those steps read change.
        """
        with _LOCK:
            if not (instance := self._chosen([*inputs, out], alpha, beta)) or not instance.prepare:
                return
            self._kept.inputs = inputs
            try:
                self(*inputs, out=out, alpha=alpha, beta=beta)
            finally:
                self._kept.inputs = None

    def _chosen(self, given: Sequence[Any], alpha: complex, beta: complex) -> Instance | None:
        with _LOCK:
            *inputs, out = given
            exports = [PRODUCERS[type(array)].export(array, None) for array in inputs]
            exports.append(PRODUCERS[type(out)].export_out(out, None))
            arrays = [described(address, descriptor) for address, descriptor, _ in exports]
            cache = _DEVICE_CACHES[arrays[-1].device]
            if not cache.interop.current_context():
                with cache.interop.make_current():
                    return self._chosen(given, alpha, beta)
            with cache.interop.relax_capture():
                return self._choose(cache, arrays, alpha, beta)[0]

    @abstractmethod
    def _choices(self, cache: DeviceCache, arrays: Sequence[Array]) -> Iterator[Choice]:
        """The ways to run a call on these arrays, best first. Raises Unsupported if there is none."""

    def _choose(
        self, cache: DeviceCache, arrays: Sequence[Array], alpha: complex, beta: complex
    ) -> tuple[Instance | None, AddressCheck, BoundCall]:
        scalars = {"alpha": _scalar("alpha", alpha), "beta": _scalar("beta", beta)}
        for number, array in enumerate(arrays, 1):
            if array.device != arrays[-1].device:
                raise Unsupported(
                    f"input {number} is on {device_name(array.device)}, and out on {cache.device}"
                )
        reasons: dict[str, str] = {}
        for instance, checked, split_k, problem in self._choices(cache, arrays):
            if 0 in arrays[-1].shape:
                return None, lambda pointers: None, lambda pointers, stream: None
            try:
                values = values_for(instance, problem, scalars | {"split_k": split_k}, cache.device.sm_count)
                check = address_check(instance, problem, values)
                check([array.address for array in arrays])
                Binder(instance).bind(values)  # Nothing is built or loaded for a problem that it refuses.
                context = cache.current_context()
                if not (launcher := self._launchers.get(key := (context, instance, checked))):
                    launcher = self._launchers[key] = context.launcher(instance, checked)
                out = problem.geometries[instance.computation.output.name]
                return instance, check, bind_call(instance, launcher, values, out, context, self._kept)
            except Unsupported as reason:
                reasons.setdefault(instance.name, str(reason))
        lines = [f"{name}: {reason}" for name, reason in reasons.items()]
        raise Unsupported(listed(lines))


def _run_first(cache: DeviceCache, call: BoundCall, pointers: list[int], stream: int) -> None:
    """A library may load code in its first launch, which a capture would otherwise forbid."""
    with cache.interop.relax_capture():
        call(pointers, stream)


def listed(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - _REASONS_SHOWN} more"] * (len(lines) > _REASONS_SHOWN)
    return "\n".join([*lines[:_REASONS_SHOWN], *rest])


def _scalar(name: str, value: object) -> complex:
    if not isinstance(value, Complex) or not cmath.isfinite(value):
        raise Unsupported(f"{name} must be a finite number, not {value!r}")
    return parse_scalar(complex(value))


class Caller(Dispatcher):
    """An instance as a function of arrays: `Caller(instance)(a, b, out=out)`."""

    def __init__(self, instance: Instance, *, split_k: int = 1, k: int | None = None) -> None:
        """`k` is for an instance whose factors are all packed, so that no array's shape states it."""
        if not isinstance(split_k, int) or split_k < 1:
            raise MusterError(f"split_k must be a whole number from 1 up, not {split_k!r}")
        if k is not None and (not isinstance(k, int) or k < 1):
            raise MusterError(f"k must be a whole number from 1 up, not {k!r}")
        super().__init__([instance])
        self._instance, self._split_k, self._k = instance, split_k, k

    def _choices(self, cache: DeviceCache, arrays: Sequence[Array]) -> Iterator[Choice]:
        instance, device = self._instance, cache.device
        try:
            if not cache.runs(instance):
                raise Unsupported(
                    f"it is for {instance.target}, and the arrays are on {device} ({device.target})"
                )
            yield instance, None, self._split_k, problem_of(instance.computation, arrays, self._k)
        except Unsupported as reason:
            raise Unsupported(f"{instance.name}: {reason}") from None
