"""Making instances ready to run: finding their devices, building them and linting them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from muster import Device, Instance, Manifest, MusterError, Unavailable
from muster.builds import building
from muster.launch.linting import Linter
from muster.terminal import Status
from muster_sweep.execution.portable import portable
from muster_sweep.planning.coverage import InstanceJobs
from muster_sweep.planning.hosts import Host
from muster_sweep.planning.pool import PoolDevice, devices_for
from muster_sweep.planning.unavailable import verdict_without_device
from muster_sweep.verdicts import Verdict

#: So many instances are held in memory at once, and their sources are compiled in parallel.
_WINDOW = 4096


class Ready(Struct, frozen=True):
    """An instance that is built, with the devices that can run it."""

    instance: Instance
    devices: tuple[PoolDevice, ...]


class Settled(Struct, frozen=True):
    """An instance that has its verdict without running."""

    verdict: Verdict
    reason: str


class Builder:
    def __init__(self, manifest: Manifest, status: Status) -> None:
        self._devices, self._status, self._linter = manifest.devices, status, Linter(manifest.devices)

    def build(self, wanted: Sequence[tuple[Instance, Sequence[Device]]]) -> Iterator[Instance | Settled]:
        """Build and lint each instance for its devices. Yield it as executors take it, or its load error."""
        results = building.build_for(
            ((instance, [device.target for device in devices]) for instance, devices in wanted),
            self._devices,
            lambda done, total: self._status.show(f"Building {done:,} of {total:,} modules"),
        )
        for (instance, devices), built in zip(wanted, results, strict=True):
            try:
                if isinstance(built, MusterError):
                    raise built
                self._linter.check(instance, devices)
                yield portable(built)
            except MusterError as error:
                yield Settled(Verdict.load_error, str(error))


def prepared(
    coverage: Iterable[InstanceJobs], manifest: Manifest, hosts: Sequence[Host]
) -> Iterator[tuple[InstanceJobs, Ready | Settled]]:
    status, remaining, seen = Status(), iter(coverage), 0
    builder = Builder(manifest, status)
    while window := list(islice(remaining, _WINDOW)):
        states = [_with_devices(covered.instance, manifest, hosts) for covered in window]
        results = builder.build(
            [
                (s.instance, [device.description for device in s.devices])
                for s in states
                if isinstance(s, Ready)
            ]
        )
        for covered, state in zip(window, states, strict=True):
            if isinstance(state, Ready):
                built = next(results)
                state = built if isinstance(built, Settled) else Ready(built, state.devices)
            yield covered, state
        seen += len(window)
        status.show(f"Planning: {seen:,} instances")
    status.clear()


def _with_devices(instance: Instance, manifest: Manifest, hosts: Sequence[Host]) -> Ready | Settled:
    try:
        return Ready(instance, devices_for(instance, hosts))
    except Unavailable as reason:
        return Settled(verdict_without_device(instance, manifest, reason), str(reason))
