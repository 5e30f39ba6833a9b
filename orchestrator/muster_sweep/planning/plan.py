"""Planning a sweep: which jobs form a batch, and which devices can run it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from muster import Instance, Manifest
from muster.launch.fingerprints import Fingerprints
from muster_sweep.batches.records import Batch, Checkpoint
from muster_sweep.cases.contract import data_contract
from muster_sweep.execution.runner import ExecutorSpec
from muster_sweep.planning.coverage import Coverage, Entry
from muster_sweep.planning.hosts import Host
from muster_sweep.planning.pool import Load, Place, Seat, seats_for
from muster_sweep.planning.preparing import Ready, Settled, prepared
from muster_sweep.planning.settings import Settings
from muster_sweep.planning.specs import shared_spec

#: Every worker collects every item.
MAX_ITEMS = 2000
_BATCH_SIZE = 48
#: About what an instance gets when its sizes are left to Muster.
_DERIVED_LAUNCHES = 900


class PlannedBatch(Struct, frozen=True):
    """A batch without its instances, which are made when a worker takes it."""

    test: int
    #: Each job's number, and its instance's.
    jobs: tuple[tuple[int, int], ...]


class Item(Struct, frozen=True):
    """What a worker takes at once."""

    places: tuple[Place, ...]
    parcels: Sequence[PlannedBatch]


class Plan:
    """Take `prepare`'s entries, `add` the jobs that are to run, and `close`."""

    def __init__(self, manifest: Manifest, coverage: Coverage, hosts: list[Host], settings: Settings) -> None:
        self._manifest, self._coverage, self._hosts, self._settings = manifest, coverage, hosts, settings
        self._groups: dict[tuple[object, int, tuple[Place, ...]], list[tuple[object, int, int]]]
        self._groups = defaultdict(list)
        self._built: dict[int, Instance] = {}
        self.fingerprints = Fingerprints()
        self._files: set[str] = set()
        self._equal_tests = _first_of_equals((bool(test.name), test.problems) for test in coverage.tests)
        self.items: list[Item] = []
        self.seats: list[Seat] = []
        self.specs: dict[Place, ExecutorSpec] = {}
        self.notes: list[str] = []
        self.jobs = 0

    def prepare(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Ready | Settled]]:
        return prepared(entries, self._manifest, self._hosts)

    def add(self, entry: Entry, ready: Ready, jobs: Iterable[tuple[int, int]]) -> None:
        instance = ready.instance
        self._files.update(self.fingerprints.files(instance))
        for job, test in jobs:
            group = self._groups[data_contract(instance), self._equal_tests[test], ready.places]
            group.append(((instance.tile or (), instance.stages or 0), job, entry.number))
            self.jobs += 1
            if instance is not entry.instance:
                self._built[entry.number] = instance

    def close(self) -> None:
        loads: dict[Place, Load] = defaultdict(Load)
        launches = [
            sum(1 if problem.m and problem.n else _DERIVED_LAUNCHES for problem in test.problems)
            for test in self._coverage.tests
        ]
        for (_, test, places), group in self._groups.items():
            for place in places:
                loads[place].jobs += len(group)
                loads[place].launches += len(group) * launches[test]
        self.seats = seats_for(loads, self._settings.workers)
        sharing = Counter(place for seat in self.seats for place in seat)
        for place, count in sharing.items():
            binary, note = place.host.find_checker(place.device, self._settings.checker)
            self.notes += filter(None, [note])
            backend = self._manifest.plugins.backends[place.device.backend]
            self.specs[place] = shared_spec(backend, place.device, binary, count)
        routes: dict[tuple[Place, ...], list[PlannedBatch]] = defaultdict(list)
        for (_, test, places), group in self._groups.items():
            # A GPU gains most from sharing references, and the host from keeping every core busy to the end.
            parts = sum(sharing[place] for place in places) * (4 if places[0].is_cpu else 1)
            size = min(math.ceil(loads[places[0]].jobs / parts), _BATCH_SIZE)
            jobs = [(job, number) for _, job, number in sorted(group)]
            routes[places] += [
                PlannedBatch(test, tuple(jobs[i : i + size])) for i in range(0, len(jobs), size)
            ]
        self._groups.clear()
        size = math.ceil(sum(map(len, routes.values())) / MAX_ITEMS)
        for places, parcels in routes.items():
            self.items += [Item(places, parcels[i : i + size]) for i in range(0, len(parcels), size)]

    def changed_files(self) -> list[str]:
        """Those that are no longer what was planned, so that results may be another build's."""
        return self.fingerprints.changed(sorted(self._files))

    def batch(self, parcel: PlannedBatch, place: Place, progress: Mapping[int, Checkpoint]) -> Batch:
        settings, test = self._settings, self._coverage.tests[parcel.test]
        return Batch(
            tuple(job for job, _ in parcel.jobs),
            tuple(self._built.get(number) or self._coverage.instances[number] for _, number in parcel.jobs),
            test.problems,
            settings.level,
            settings.seed,
            settings.timeout,
            settings.work_limit if place.is_cpu and test.name else None,
            progress=progress,
        )


def _first_of_equals(values: Iterable[object]) -> list[int]:
    first: dict[object, int] = {}
    return [first.setdefault(value, index) for index, value in enumerate(values)]
