"""What a sweep covers: which instance meets which problems, and in which shard."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from muster import Instance, MusterError, Problem
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import TypedTest
from muster.model.instance import Renewer
from muster.model.problems import parse_counts
from muster.model.signature import COUNTS


class Test(Struct, frozen=True):
    """The sweep's problems or, with a name, those of one of a suite's tuples."""

    name: str
    problems: tuple[Problem, ...]

    def digest(self) -> str:
        return hashlib.sha256("\n".join(map(str, self.problems)).encode()).hexdigest()[:16]


class InstanceJobs(Struct, frozen=True):
    """An instance and its jobs, one for each of its tests. Numbers are the same in every shard."""

    number: int
    instance: Instance
    #: Each job's number, and its test's.
    jobs: tuple[tuple[int, int], ...]


class Coverage:
    """It holds no instance itself, so that a lazy sequence of them stays lazy."""

    def __init__(
        self, instances: Sequence[Instance], problems: Sequence[Problem] = (), name: str = ""
    ) -> None:
        for size in {getattr(problem, count) for problem in problems for count in COUNTS} - {None}:
            parse_counts([size])
        self.instances = instances
        self.tests = [Test(name, tuple(problems) or (Problem(),))]
        #: One for each tuple that matches nothing registered.
        self.errors: list[str] = []
        self._problems = tuple(problems)
        self._matches: dict[tuple[str, str], list[int]] | None = None
        self._outside: set[int] = set()
        self._renew = Renewer()

    def match(self, tuples: Iterable[TypedTest], matcher: Matcher) -> None:
        """Keep only what a suite's tuples match. Problems, if any were given, replace the tuples' own."""
        self.tests, self._matches = [], defaultdict(list)
        for test in tuples:
            try:
                for instance in matcher.matching(test):
                    self._matches[instance.pack, instance.name].append(len(self.tests))
            except MusterError as error:
                self.errors.append(str(error))
            self.tests.append(Test(str(test), self._problems or test.problems))

    def __iter__(self) -> Iterator[InstanceJobs]:
        job = 0
        for number, instance in enumerate(self.instances):
            tests = [0] if self._matches is None else self._matches.get((instance.pack, instance.name), [])
            if tests and number not in self._outside:
                yield InstanceJobs(number, self._renew(instance), tuple(enumerate(tests, job)))
            job += len(tests)

    def digest(self) -> str:
        """A hash of the tests and their problems."""
        return hashlib.sha256(repr([(t.name, t.digest()) for t in self.tests]).encode()).hexdigest()[:16]

    def keep_shard(self, shard: int, shards: int) -> dict[str, object]:
        """Keep one shard, with an even share of each kind of instance. Return what shards must agree on."""
        kinds: dict[object, list[int]] = defaultdict(list)
        families: dict[object, int] = {}
        names, ids = hashlib.sha256(), hashlib.sha256()
        for covered in self:
            instance, tests = covered.instance, tuple(test for _, test in covered.jobs)
            family = families.setdefault((instance.target, instance.signature, tests), len(families))
            kinds[instance.target, family, instance.tile or ()].append(covered.number)
            names.update(repr((instance.pack, instance.name, tests)).encode())
            ids.update(instance.id.encode())
        ordered = [number for kind in sorted(kinds, key=repr) for number in kinds[kind]]
        self._outside = set(ordered) - set(ordered[shard - 1 :: shards])
        return {
            "number of instances": len(ordered),
            "instance names": names.hexdigest()[:16],
            "binaries or contracts": ids.hexdigest()[:16],
        }
