"""Every host's devices, and the workers that serve them."""

from collections.abc import Sequence

from msgspec import Struct

from muster import Device, Instance, Unavailable
from muster_sweep.planning.hosts import LOCAL, Host

_WORKERS_PER_GPU = 4
#: Another worker for a GPU costs a start-up and its own references, which takes this many launches to repay.
_LAUNCHES_PER_WORKER = 5000


class Place(Struct, frozen=True, cache_hash=True):
    """A device of a host."""

    host: Host
    device: Device

    @property
    def is_cpu(self) -> bool:
        return self.device.target == "host"

    @property
    def model(self) -> str:
        """What must be the same for a result to be carried over."""
        device = self.device
        return f"{device.name}, {device.target}, {device.sm_count} SMs, driver {device.driver}"

    def __str__(self) -> str:
        where = "" if self.host.name == LOCAL else f" at {self.host.name}"
        return f"{self.device} ({self.device.name}){where}"


#: The places that one worker serves, all of one host, its own first.
Seat = tuple[Place, ...]


def places_for(instance: Instance, hosts: Sequence[Host]) -> tuple[Place, ...]:
    """Raises Unavailable, with each host's reason, if no device can run the instance."""
    places: list[Place] = []
    reasons, kind = [], Unavailable
    for host in hosts:
        try:
            places += [Place(host, device) for device in host.devices.running(instance)]
        except Unavailable as reason:
            reasons.append(str(reason) if host.name == LOCAL else f"{host.name}: {reason}")
            kind = type(reason) if kind is Unavailable else kind
    if not places:
        raise kind("; ".join(reasons))
    return tuple(places)


class Load(Struct):
    """What a place could run. The launches are an estimate."""

    jobs: int = 0
    launches: int = 0


def seats_for(loads: dict[Place, Load], workers: int | None) -> list[Seat]:
    """A GPU's workers also help with the CPU's jobs."""
    seats: list[Seat] = []
    for host in dict.fromkeys(place.host for place in loads):
        gpus = [place for place in loads if place.host is host and not place.is_cpu]
        cpus = [place for place in loads if place.host is host and place.is_cpu]
        most = _WORKERS_PER_GPU if cpus or not workers else workers
        turns = [
            gpu
            for turn in range(most)
            for gpu in gpus
            if turn < loads[gpu].jobs and (workers or turn * _LAUNCHES_PER_WORKER < loads[gpu].launches)
        ]
        wanted = len(turns) + sum(loads[cpu].jobs for cpu in cpus)
        count = min(workers or max(host.cores, len(gpus)), wanted)
        for number in range(count):
            own = gpus[number::count] if count < len(gpus) else turns[number : number + 1]
            seats.append((*own, *cpus))
    return seats
