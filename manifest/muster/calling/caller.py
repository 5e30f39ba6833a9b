"""Calling an instance on a program's own arrays."""

import cmath
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Complex, Integral
from typing import Any, NamedTuple

from muster.calling.array_layout import ArrayProblem, group_values, problem_of, values_for
from muster.calling.arrays import CPU, PRODUCERS, Array, Descriptor, described, ordinary, stream_handle
from muster.calling.bound_calls import BoundCall, bind_call
from muster.calling.device_cache import ContextCache, DeviceCache, Loaded, cache_of, device_name
from muster.calling.kept import Kept, Prepared
from muster.calling.ordering import launch_in_order
from muster.calling.overlaps import AddressCheck, address_check
from muster.calling.selection_file import Checked
from muster.errors import MusterError, Unsupported
from muster.launch.binding import Binder
from muster.model.instance import Instance
from muster.model.problems import NOMINAL_POINTER, parse_scalar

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


class _Keywords(NamedTuple):
    """What a call gave by name."""

    #: Those of its last arrays, which end with the outputs.
    names: tuple[str, ...]
    other_outputs: int = 0
    max_group_size: int | None = None

    def described(self, addresses: Sequence[int], descriptors: Sequence[Descriptor]) -> list[Array]:
        names = [""] * (len(addresses) - len(self.names)) + list(self.names)
        return list(map(described, addresses, descriptors, names))


_PLAIN = _Keywords(("out",))


class Dispatcher(ABC):
    """Keeps a bound call for each kind of call, so that a repeat costs little more than its launch."""

    def __init__(self, instances: Collection[Instance]) -> None:
        alignments = (
            size
            for instance in instances
            for name, size in instance.align
            if name in instance.computation.by_name
        )
        self._modulus = max([_LEAST_MODULUS, *alignments])
        self._outputs = {output.name for instance in instances for output in instance.computation.outputs}
        self._kept = Kept()
        self._bound_calls: dict[tuple[Any, ...], tuple[AddressCheck, BoundCall]] = {}
        self._loaded: dict[tuple[ContextCache, Instance, Checked | None], Loaded] = {}

    def __call__(
        self,
        *inputs: Any,
        out: Any = None,
        alpha: complex = 1,
        beta: complex = 1,
        stream: Any = None,
        prepared: Prepared | None = None,
        **named: Any,
    ) -> Any:
        """Queue `out = epilogue(...)` for the inputs a, b, d0, …, scale_a, …, and return out.

        Other outputs, the groups' tables and `max_group_size` are given by their names. Raises Unsupported.
        """
        if prepared is not None:
            if not isinstance(prepared, Prepared):
                raise Unsupported(f"prepared must be what `prepare` returned, not {type(prepared).__name__}")
            with _LOCK, self._kept.holding(prepared):
                return self(*inputs, out=out, alpha=alpha, beta=beta, stream=stream, **named)
        arrays, last, keywords = (
            self._flattened(inputs, out, named) if named or out is None else (inputs, out, _PLAIN)
        )
        if stream is not None and type(stream) is not int:
            stream = stream_handle(stream)
        with _LOCK:
            out_producer, modulus = PRODUCERS[type(last)], self._modulus
            out_address, descriptor, owner = out_producer.export_out(last, stream)
            cache = _DEVICE_CACHES[device := descriptor[0]]
            if not (context := cache.interop.current_context()):
                with cache.interop.make_current():
                    return self(*inputs, out=out, alpha=alpha, beta=beta, stream=stream, **named)
            out_stream = out_producer.current_stream(device)
            queue = (out_stream or 0) if stream is None else stream
            # The key has four items, then three for each input and two for out. An array's first item is
            # its descriptor. The key holds only an address's alignment, and whether it equals out's.
            key: list[Any] = [context, alpha, beta, keywords]
            pointers: list[int] = []
            owners, library = [owner], out_producer.library
            other_streams = [] if out_stream == queue else [out_stream]
            first_output = len(arrays) - keywords.other_outputs
            for array in arrays:
                producer = PRODUCERS[type(array)]
                export = producer.export if len(pointers) < first_output else producer.export_out
                address, input_descriptor, owner = export(array, queue)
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
                    found = keywords.described(pointers, key[4::3])
                    _, check, call = self._choose(cache, found, alpha, beta, keywords.max_group_size)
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
                out_producer.mark_written(last)
            for array in arrays[first_output:] if keywords.other_outputs else ():
                if mark_written := PRODUCERS[type(array)].mark_written:
                    mark_written(array)
            return out

    def _flattened(
        self, inputs: Sequence[Any], out: Any, named: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Any, _Keywords]:
        """All arrays but one output; that output, whose device and stream count; and what was named."""
        given = {name: own for name, own in sorted(named.items()) if own is not None} | {"out": out}
        size = given.pop("max_group_size", None)
        if size is not None and (not isinstance(size, Integral) or size < 0):
            raise Unsupported(f"max_group_size must be a whole number, not {size!r}")
        outputs = [name for name, own in given.items() if name in self._outputs and own is not None]
        if not outputs:
            raise Unsupported(
                f"the call names no output; write {min(self._outputs - {'out'}, default='out')}=..."
            )
        names = (*(name for name in given if name not in (*outputs, "out")), *outputs)
        arrays = [*inputs, *(given[name] for name in names)]
        return (
            arrays[:-1],
            arrays[-1],
            _Keywords(names, len(outputs) - 1, None if size is None else int(size)),
        )

    def prepare(self, *inputs: Any, **keywords: Any) -> Prepared:
        """Run the `prepare` steps of this call. A later call skips them if it gets the result as `prepared`.

        No output is written. The result is made of the inputs' present values.
        """
        keywords.pop("prepared", None)
        prepared = Prepared([*inputs, *(own for name, own in keywords.items() if name not in self._outputs)])
        with _LOCK:
            if (instance := self._chosen(*inputs, **keywords)) and instance.prepare:
                with self._kept.holding(prepared, is_filling=True):
                    self(*inputs, **keywords)
        return prepared

    def _chosen(
        self,
        *inputs: Any,
        out: Any = None,
        alpha: complex = 1,
        beta: complex = 1,
        stream: Any = None,
        prepared: Prepared | None = None,
        **named: Any,
    ) -> Instance | None:
        with _LOCK:
            given, last, keywords = self._flattened(inputs, out, named)
            exports = [PRODUCERS[type(array)].export(array, None) for array in given]
            exports.append(PRODUCERS[type(last)].export_out(last, None))
            arrays = keywords.described([own[0] for own in exports], [own[1] for own in exports])
            cache = _DEVICE_CACHES[arrays[-1].device]
            with (
                nullcontext() if cache.interop.current_context() else cache.interop.make_current(),
                cache.interop.relax_capture(),
            ):
                return self._choose(cache, arrays, alpha, beta, keywords.max_group_size)[0]

    @abstractmethod
    def _choices(self, cache: DeviceCache, arrays: Sequence[Array]) -> Iterator[Choice]:
        """The ways to run a call on these arrays, best first. Raises Unsupported if there is none."""

    def _choose(
        self,
        cache: DeviceCache,
        arrays: Sequence[Array],
        alpha: complex,
        beta: complex,
        max_group_size: int | None,
    ) -> tuple[Instance | None, AddressCheck, BoundCall]:
        scalars = {"alpha": _scalar("alpha", alpha), "beta": _scalar("beta", beta)}
        for number, array in enumerate(arrays, 1):
            if array.device != arrays[-1].device:
                raise Unsupported(
                    f"input {number} is on {device_name(array.device)}, and out on {cache.device}"
                )
        reasons: dict[str, str] = {}
        for instance, checked, split_k, problem in self._choices(cache, arrays):
            if 0 in arrays[-1].shape and not instance.computation.statistics:
                return None, lambda pointers: None, lambda pointers, stream: None
            try:
                values = values_for(instance, problem, scalars | {"split_k": split_k}, cache.device.sm_count)
                values |= group_values(instance, problem, max_group_size)
                check = _reordered(address_check(instance, problem, values), problem.order)
                check([array.address for array in arrays])
                Binder(instance).bind(values)  # Nothing is built or loaded for a problem that it refuses.
                context = cache.current_context()
                if not (loaded := self._loaded.get(key := (context, instance, checked))):
                    loaded = self._loaded[key] = context.load(instance, checked)
                call = bind_call(instance, loaded.launcher, values, problem.geometries, context, self._kept)
                if loaded.watch:
                    call = partial(_run_watched, loaded.watch, call)
                return instance, check, _reordered(call, problem.order)
            except Unsupported as reason:
                reasons.setdefault(instance.name, str(reason))
        lines = [f"{name}: {reason}" for name, reason in reasons.items()]
        raise Unsupported(listed(lines))


def _reordered(function: Callable[..., None], order: Sequence[int | None]) -> Callable[..., None]:
    """A function of the tensors' addresses, as one of the arrays'. A missing table is not read."""
    if list(order) == list(range(len(order))):
        return function
    return lambda pointers, *rest: function(
        [NOMINAL_POINTER if at is None else pointers[at] for at in order], *rest
    )


def _run_watched(watch: Callable[[], None], call: BoundCall, pointers: list[int], stream: int) -> None:
    watch()
    call(pointers, stream)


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
