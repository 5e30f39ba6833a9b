"""What a worker is given, and what it sends back."""

from collections.abc import Mapping

from msgspec import Struct, field

from muster import Instance, Problem
from muster_sweep.cases.case import Case
from muster_sweep.diagnosis.repro import this_program
from muster_sweep.verdicts import Declaration, Finding, Verdict


class JobState(Struct, omit_defaults=True):
    """What an instance's results so far mean for its other cases."""

    verdicts: set[Verdict] = field(default_factory=set)
    #: The verdict that an investigation gave each symptom, so that it is made only once.
    known: dict[str, Verdict] = field(default_factory=dict)
    reported: set[Verdict] = field(default_factory=set)
    #: Whether it has been found to do work on the wrong stream.
    leaves_stream: bool = False
    deaths: int = 0
    is_stopped: bool = False
    reason: str = ""
    #: What its passes do not cover.
    remark: str = ""


class Checkpoint(Struct, frozen=True):
    """How far a job had come when its worker, its host or its sweep ended."""

    state: JobState
    #: The texts of the cases whose results are stored.
    done: frozenset[str]


class Batch(Struct, frozen=True):
    #: Each instance's job in the run.
    jobs: tuple[int, ...]
    instances: tuple[Instance, ...]
    #: With sizes left out of a problem, cases are derived around those that it gives.
    problems: tuple[Problem, ...]
    level: str
    seed: int
    timeout: float | None
    #: Multiply-adds above which a whole problem is not run, and above which a derived case is not.
    work_limit: int | None = None
    derived_work_limit: int | None = None
    #: If any are given, exactly these are run, in place of the problems' cases.
    cases: tuple[Case, ...] = ()
    #: Whether the cases that have hostile surroundings are left out.
    is_quiet: bool = False
    #: By job.
    checkpoints: Mapping[int, Checkpoint] = field(default_factory=dict)
    #: By job, the problems of each of its instance's jobs. A measured precision must hold for them all.
    problem_sets: Mapping[int, tuple[tuple[Problem, ...], ...]] = field(default_factory=dict)
    #: What starts a repro command. It is the controller's, as the paths of the instances' packs are.
    program: tuple[str, ...] = field(default_factory=this_program)


class Update(Struct, array_like=True):
    """Results since the last update."""

    #: For each case, its text, its launches, and the jobs that passed it.
    passed: list[tuple[str, int, list[int]]] = field(default_factory=list)
    #: Every other result: job, case, launches, verdict and detail.
    others: list[tuple[int, str, int, Verdict, str]] = field(default_factory=list)
    findings: list[tuple[int, Finding]] = field(default_factory=list)
    #: The jobs whose state has changed by more than a pass.
    states: dict[int, JobState] = field(default_factory=dict)
    #: Each finished job, its verdict and the reason, if that needs one.
    finished: list[tuple[int, Verdict, str]] = field(default_factory=list)
    #: Jobs of earlier batches that have turned out to harm later ones, each with its instance's name.
    overturned: list[tuple[int, str, Finding]] = field(default_factory=list)
    #: For finished jobs that are only imprecise, the `numerics` under which their instance passes.
    measured: dict[int, Declaration] = field(default_factory=dict)
    #: The path and digest of each file that their executor has opened, and the jobs that may depend on them.
    opened: list[tuple[bytes, str]] = field(default_factory=list)
    openers: tuple[int, ...] = ()

    @property
    def cases(self) -> int:
        """How many cases ran."""
        return sum(len(jobs) for _, _, jobs in self.passed) + sum(other[2] > 0 for other in self.others)

    @property
    def jobs(self) -> set[int]:
        """Those of this batch that it has results for."""
        jobs = {job for job, *_ in self.others} | {job for job, *_ in self.finished}
        return jobs.union(*(passers for *_, passers in self.passed))

    @property
    def has_failure(self) -> bool:
        return bool(self.overturned) or any(other[3].failed for other in self.others)
