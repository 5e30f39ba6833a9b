"""Calling an instance on a program's own arrays."""

import cmath
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from numbers import Complex
from typing import Any, TypeVar

from muster.calling.array_layout import ArrayProblem, problem_of, values_for
from muster.calling.arrays import CPU, PRODUCERS, Array, described, device_name, ordinary, stream_handle
from muster.calling.device_cache import Place, Venue, place_of
from muster.calling.ordering import launch_in_order
from muster.calling.overlaps import AddressCheck, address_check
from muster.calling.plans import Plan, make_plan
from muster.errors import MusterError, Unsupported
from muster.launch.binding import Binder
from muster.launch.launching import Launcher
from muster.model.instance import Instance
from muster.model.problems import parse_scalar

T = TypeVar("T")
#: An instance, the fingerprint that it must have or "", its split_k, and the problem in its terms.
Candidate = tuple[Instance, str, int, ArrayProblem]

MAX_PLANS = 4096
_REASONS_SHOWN = 4
#: The most that a tensor map asks of an address.
_LEAST_MODULUS = 32
#: Exports, plans and kernels all reuse their buffers.
_LOCK = threading.RLock()


class _Places(dict[int, Place]):
    def __missing__(self, device: int) -> Place:
        return self.setdefault(device, place_of(ordinary(device)))


_PLACES = _Places()


class Dispatcher(ABC):
    """Remembers a plan for each kind of call, so that a repeat costs little more than its launch."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        alignments = (size for instance in instances for name, size in instance.align if name != "workspace")
        self._modulus = max([_LEAST_MODULUS, *alignments])
        self._plans: dict[tuple[Any, ...], tuple[AddressCheck, Plan]] = {}
        self._launchers: dict[tuple[Venue, Instance, str], Launcher] = {}

    def __call__(self, *inputs: Any, out: T, alpha: complex = 1, beta: complex = 1, stream: Any = None) -> T:
        """Queue `out = epilogue(...)` for the inputs a, b, d0, d1, …, and return out. Raises Unsupported."""
        if stream is not None and type(stream) is not int:
            stream = stream_handle(stream)
        with _LOCK:
            home, modulus = PRODUCERS[type(out)], self._modulus
            target, view, owner = home.export_out(out, stream)
            place = _PLACES[device := view[0]]
            if not (context := place.guest.current()):
                with place.guest.visiting():
                    return self(*inputs, out=out, alpha=alpha, beta=beta, stream=stream)
            own = home.current_stream(device)
            queue = (own or 0) if stream is None else stream
            key: list[Any] = [context, alpha, beta]
            pointers, owners, library = [], [owner], home.library
            others = [] if own == queue else [own]
            for array in inputs:
                producer = PRODUCERS[type(array)]
                address, seen, owner = producer.export(array, queue)
                key += seen, address % modulus, address == target
                pointers.append(address)
                owners.append(owner)
                if producer.library != library:
                    others.append(producer.current_stream(seen[0]))
            key += view, target % modulus
            pointers.append(target)
            try:
                known = self._plans.get(whole := tuple(key))
            except TypeError:  # A scalar that is no number, which planning explains.
                known = None
            if known:
                check, plan = known
                check(pointers)
            else:
                with place.guest.preparing():
                    arrays = list(map(described, pointers, key[3::3]))
                    _, check, plan = self._choose(place, arrays, alpha, beta)
                if len(self._plans) == MAX_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[whole] = check, plan
                plan = partial(_run_first, place, plan)
            if others and device != CPU:
                launch_in_order(partial(plan, pointers, queue), place.guest, queue, others, stream is None)
            else:
                plan(pointers, queue)
            if home.mark_written:
                home.mark_written(out)
            return out

    def _chosen(self, given: Sequence[Any], alpha: complex, beta: complex) -> Instance | None:
        with _LOCK:
            *inputs, out = given
            exports = [PRODUCERS[type(array)].export(array, None) for array in inputs]
            exports.append(PRODUCERS[type(out)].export_out(out, None))
            arrays = [described(address, view) for address, view, _ in exports]
            place = _PLACES[arrays[-1].device]
            if not place.guest.current():
                with place.guest.visiting():
                    return self._chosen(given, alpha, beta)
            with place.guest.preparing():
                return self._choose(place, arrays, alpha, beta)[0]

    @abstractmethod
    def _candidates(self, place: Place, arrays: Sequence[Array]) -> Iterator[Candidate]:
        """What may run on these arrays, best first. Raises Unsupported if nothing may."""

    def _choose(
        self, place: Place, arrays: Sequence[Array], alpha: complex, beta: complex
    ) -> tuple[Instance | None, AddressCheck, Plan]:
        scalars = {"alpha": _scalar("alpha", alpha), "beta": _scalar("beta", beta)}
        for number, array in enumerate(arrays, 1):
            if array.device != arrays[-1].device:
                raise Unsupported(
                    f"input {number} is on {device_name(array.device)}, and out on {place.device}"
                )
        reasons: dict[str, str] = {}
        for instance, fingerprint, split_k, problem in self._candidates(place, arrays):
            if 0 in arrays[-1].shape:
                return None, lambda pointers: None, lambda pointers, stream: None
            try:
                values = values_for(instance, problem, scalars | {"split_k": split_k}, place.device.sm_count)
                check = address_check(instance, problem, values)
                check([array.address for array in arrays])
                Binder(instance).bind(values)  # Nothing is built or loaded for a problem that it refuses.
                venue = place.venue(place.guest.current())
                if not (launcher := self._launchers.get(key := (venue, instance, fingerprint))):
                    launcher = self._launchers[key] = venue.launcher(instance, fingerprint)
                return (
                    instance,
                    check,
                    make_plan(
                        instance,
                        launcher,
                        values,
                        problem.geometries[instance.computation.output.name],
                        venue,
                    ),
                )
            except Unsupported as reason:
                reasons.setdefault(instance.name, str(reason))
        lines = [f"{name}: {reason}" for name, reason in reasons.items()]
        raise Unsupported(listed(lines))


def _run_first(place: Place, plan: Plan, pointers: list[int], stream: int) -> None:
    """A library may load code in its first launch."""
    with place.guest.preparing():
        plan(pointers, stream)


def listed(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - _REASONS_SHOWN} more"] * (len(lines) > _REASONS_SHOWN)
    return "\n".join([*lines[:_REASONS_SHOWN], *rest])


def _scalar(name: str, value: object) -> complex:
    if not isinstance(value, Complex) or not cmath.isfinite(value):
        raise Unsupported(f"{name} must be a finite number, not {value!r}")
    return parse_scalar(complex(value))


class Caller(Dispatcher):
    """An instance as a function of arrays: `Caller(instance)(a, b, out=out)`."""

    def __init__(self, instance: Instance, *, split_k: int = 1) -> None:
        if not isinstance(split_k, int) or split_k < 1:
            raise MusterError(f"split_k must be a whole number from 1 up, not {split_k!r}")
        super().__init__([instance])
        self._instance, self._split_k = instance, split_k

    def _candidates(self, place: Place, arrays: Sequence[Array]) -> Iterator[Candidate]:
        instance, device = self._instance, place.device
        try:
            if not place.runs(instance):
                raise Unsupported(
                    f"it is for {instance.target}, and the arrays are on {device} ({device.target})"
                )
            yield instance, "", self._split_k, problem_of(instance.computation, arrays)
        except Unsupported as reason:
            raise Unsupported(f"{instance.name}: {reason}") from None
