"""What a sweep covers: which instance meets which problems, and in which shard."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from muster import Instance, MusterError, Problem
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import TypedTest
from muster.model.instance import Renewer
from muster.model.problems import parse_axis
from muster.model.signature import COUNTS


class ProblemSet(Struct, frozen=True):
    """The problems of a job: the sweep's own or, if it has a name, those of one of a suite's tuples."""

    name: str
    problems: tuple[Problem, ...]

    def digest(self) -> str:
        return hashlib.sha256("\n".join(map(str, self.problems)).encode()).hexdigest()[:16]


class InstanceJobs(Struct, frozen=True):
    """An instance and its jobs, one for each of its problem sets. Numbers are the same in every shard."""

    number: int
    instance: Instance
    #: Each job's number, and the index of its problem set.
    jobs: tuple[tuple[int, int], ...]


class Coverage:
    """Yields each covered instance with its jobs. It copies no instance, so a lazy sequence stays lazy."""

    def __init__(
        self, instances: Sequence[Instance], problems: Sequence[Problem] = (), name: str = ""
    ) -> None:
        for count in COUNTS:
            for size in {getattr(problem, count) for problem in problems} - {None}:
                parse_axis(count, [size])
        self.instances = instances
        self.problem_sets = [ProblemSet(name, tuple(problems) or (Problem(),))]
        #: An error for each tuple that matches no registered instance.
        self.errors: list[str] = []
        self._problems = tuple(problems)
        self._matches: dict[tuple[str, str], list[int]] | None = None
        self._in_other_shards: set[int] = set()
        self._renew = Renewer()

    def match(self, tuples: Iterable[TypedTest], matcher: Matcher) -> None:
        """Keep only what a suite's tuples match. Problems, if any were given, replace the tuples' own."""
        self.problem_sets, self._matches = [], defaultdict(list)
        for test in tuples:
            try:
                for instance in matcher.matching(test):
                    self._matches[instance.pack, instance.name].append(len(self.problem_sets))
            except MusterError as error:
                self.errors.append(str(error))
            self.problem_sets.append(ProblemSet(str(test), self._problems or test.problems))

    def __iter__(self) -> Iterator[InstanceJobs]:
        job = 0
        for number, instance in enumerate(self.instances):
            sets = [0] if self._matches is None else self._matches.get((instance.pack, instance.name), [])
            if sets and number not in self._in_other_shards:
                yield InstanceJobs(number, self._renew(instance), tuple(enumerate(sets, job)))
            job += len(sets)

    @property
    def is_plain(self) -> bool:
        """Whether every instance has one job, of its own number."""
        return self._matches is None and not self._in_other_shards

    def only(self, numbers: Iterable[int]) -> Iterator[InstanceJobs]:
        """Some instances of a plain coverage. The others are not made."""
        return (InstanceJobs(n, self._renew(self.instances[n]), ((n, 0),)) for n in numbers)

    def digest(self) -> str:
        """A hash of the problem sets, with their names."""
        digests = [(problem_set.name, problem_set.digest()) for problem_set in self.problem_sets]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]

    def keep_shard(self, shard: int, shards: int) -> dict[str, object]:
        """Keep one shard, with an even share of each kind of instance. Return what shards must agree on."""
        kinds: dict[object, list[int]] = defaultdict(list)
        families: dict[object, int] = {}
        names, ids = hashlib.sha256(), hashlib.sha256()
        for covered in self:
            instance, sets = covered.instance, tuple(problem_set for _, problem_set in covered.jobs)
            family = families.setdefault((instance.target, instance.signature, sets), len(families))
            kinds[instance.target, family, instance.tile or ()].append(covered.number)
            names.update(repr((instance.pack, instance.name, sets)).encode())
            ids.update(instance.id.encode())
        ordered = [number for kind in sorted(kinds, key=repr) for number in kinds[kind]]
        self._in_other_shards = set(ordered) - set(ordered[shard - 1 :: shards])
        return {
            "number of instances": len(ordered),
            "instance names": names.hexdigest()[:16],
            "binaries or contracts": ids.hexdigest()[:16],
        }
