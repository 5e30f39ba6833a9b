"""Timing launches, in an executor. `screen` and `race` are what a supervisor calls."""

import ctypes
import math
import mmap
import random
import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from msgspec import Struct, field

from muster import Instance
from muster.launch.launching import Launcher, Run
from muster.model.problems import nominal_values
from muster.model.steps import CallStep, LibraryStep
from muster_sweep.checks.memory import Arena
from muster_sweep.execution.outcomes import Outcome
from muster_sweep.execution.progress import Phase
from muster_sweep.execution.runner import CASE_ERRORS, Runner, outcome_of_error
from muster_sweep.timing.operands import Operands, operand_bytes

#: The seconds that a sample should last, and the most launches that it may have for that.
_SCREENING_SAMPLE = 0.0003, 16
#: The host's samples are short, so that most of them fall between the scheduler's interruptions.
_FINAL_SAMPLE = {"host": (0.0002, 128), "device": (0.002, 128)}
_SCREENING_SAMPLES = 3
#: A launch that takes this many seconds needs no warming up. A clear loser of this kind is sampled once.
_LONG = 0.01
_CLEAR_LOSS = 2.0
_ROUNDS = {"host": 61, "device": 15}
_FEWEST_ROUNDS = 5
#: The seconds after which a race ends, once it has had its fewest rounds.
_RACE_SECONDS = 2.0
_SCALAR_SIZE = 16
_YARDSTICK = timeit.Timer("sum(range(1000))")


class Lane(Struct, frozen=True):
    """One of the loaded instances, on a problem that it has just passed."""

    member: int
    #: The sizes, the scalars and split_k.
    given: dict[str, Any]
    #: Whether it also passed when it was replayed from a graph.
    in_graph: bool
    #: What the screening found.
    seconds: float = math.inf


class Timing(Struct, frozen=True):
    #: Seconds for one launch.
    samples: tuple[float, ...]
    method: str
    pace: tuple[float, ...]


class _Sampler(Struct):
    """Queues one sample's launches."""

    run: Run
    launches: int
    method: str
    #: On the host, the time of a fixed piece of work after each sample.
    paces: list[float] = field(default_factory=list)

    def timing(self, samples: Sequence[float]) -> Timing:
        pace = (min(self.paces), statistics.median(self.paces)) if self.paces else ()
        return Timing(tuple(samples), self.method, pace)


def _pace() -> float:
    """A CPU's speed can halve with the work of its other threads, which only a yardstick can show."""
    return min(_YARDSTICK.repeat(3, number=1))


class _Scalars:
    """Copies of alpha and beta, for instances that take them by address."""

    def __init__(self, runner: Runner) -> None:
        self._context = runner.context
        self._page = mmap.mmap(-1, mmap.PAGESIZE)
        self._shared = self._context.share(
            ctypes.addressof(ctypes.c_char.from_buffer(self._page)), len(self._page)
        )
        self._on_device = Arena(self._context).hold(len(self._page))
        self._offsets: dict[bytes, int] = {}

    def forget(self) -> None:
        self._offsets.clear()

    def address(self, has_host_code: bool, data: bytes) -> int:
        """Host code must be able to read it. A kernel would be slowed by reading the host's memory."""
        if data not in self._offsets:
            self._offsets[data] = offset = len(self._offsets) * _SCALAR_SIZE
            self._page[offset : offset + len(data)] = data
            self._context.write(self._on_device + offset, data)
        return (self._shared if has_host_code else self._on_device) + self._offsets[data]


class _Stopwatch:
    """What an executor keeps from one request to the next."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._context = runner, runner.context
        self._stream = self._context.create_stream()
        self._operands = Operands(self._context, runner.spec.device)
        self._flush = partial(self._context.clear, *self._operands.scratch(), self._stream)
        self._scalars = _Scalars(runner)
        self._launchers: dict[tuple[str, str], Launcher] = {}
        self._failures: dict[int, Outcome] = {}
        #: The bytes that each lane needs.
        self._workspaces: dict[int, int] = {}

    @contextmanager
    def blaming(self, trial: int, phase: Phase = Phase.launching) -> Iterator[None]:
        """Mark a lane as running. An error that leaves the device usable takes it out of the timing."""
        page = self._runner.page
        page.begin_trial(trial)
        page.begin_launch(phase)
        try:
            yield
        except CASE_ERRORS as error:
            self._failures[trial] = outcome_of_error(error)
        self._context.synchronize()
        page.enter(Phase.own)
        page.settle()

    def each(self, lanes: Sequence[Lane], work: Callable[[int, Lane], None], phase: Phase) -> None:
        for trial, lane in enumerate(lanes):
            if trial not in self._failures:
                with self.blaming(trial, phase):
                    work(trial, lane)

    def _launcher(self, instance: Instance) -> Launcher:
        if (key := (instance.pack, instance.name)) not in self._launchers:
            has_host_code = any(isinstance(step, LibraryStep | CallStep) for step in instance.all_steps())
            self._launchers[key] = Launcher(
                instance, self._context, partial(self._scalars.address, has_host_code)
            )
        return self._launchers[key]

    def set(self, lanes: Sequence[Lane], most_launches: int) -> dict[int, Outcome]:
        """Lay out the lanes' problem. Return the failures by lane, which later ones are added to."""
        instances, computation = self._runner.instances, self._runner.contract.computation
        out = computation.output
        self._failures, self._workspaces = {}, {}
        self._scalars.forget()
        self._out_size = operand_bytes(computation, lanes[0].given)[out.name]

        def size_workspace(trial: int, lane: Lane) -> None:
            values = self._values(lane, 0)
            self._workspaces[trial] = self._launcher(instances[lane.member]).workspace_size(values)

        try:
            self._copies = self._operands.copies(computation, lanes[0].given, most_launches)
            if any(instances[lane.member].alias for lane in lanes):
                for copy in self._copies:
                    self._operands.fill(copy[out.name], self._out_size, out.dtype)
            self._workspace = self._operands.workspace(0)
            self.each(lanes, size_workspace, Phase.warming)
            self._workspace = self._operands.workspace(max(self._workspaces.values(), default=0))
        except CASE_ERRORS as error:
            self._failures |= dict.fromkeys(range(len(lanes)), outcome_of_error(error))
        return self._failures

    def _values(self, lane: Lane, copy: int) -> dict[str, Any]:
        instance, pointers = self._runner.instances[lane.member], self._copies[copy]
        values = (
            nominal_values(instance.computation, lane.given, self._runner.spec.device.sm_count) | pointers
        )
        out = instance.computation.output.name
        return values | {
            "stream": self._stream,
            "workspace": self._workspace,
            instance.alias or out: pointers[out],
        }

    def sampler(self, trial: int, lane: Lane, launches: int, in_graph: bool) -> _Sampler:
        """Each launch takes the next copy of the operands, and pays for clearing what it needs cleared."""
        instance = self._runner.instances[lane.member]
        sizes = {instance.computation.output.name: self._out_size, "workspace": self._workspaces[trial]}
        copies = []
        for copy in range(min(launches, len(self._copies))):
            values = self._values(lane, copy)
            runs: list[Run] = [
                partial(self._context.clear, values[name], sizes[name], self._stream)
                for name in instance.zeroed
                if sizes[name]
            ]
            copies.append([*runs, self._launcher(instance).prepare(values)])
        queue = [run for launch in range(launches) for run in copies[launch % len(copies)]]

        def run_all() -> None:
            for run in queue:
                run()

        replay = self._context.capture(self._stream, run_all) if in_graph else None
        return _Sampler(replay or run_all, launches, "graph" if replay else "stream")

    def sample(self, sampler: _Sampler) -> float:
        """The flush also keeps a GPU busy while the launches are queued, so their latency is not counted."""
        seconds = self._context.time(self._stream, [self._flush, sampler.run])[1]
        if self._runner.spec.device.target == "host":
            sampler.paces.append(_pace())
        page = self._runner.page
        page.publish(page.begin_launch(Phase.launching) - 1)  # The timeout starts again.
        return max(seconds, 1e-9) / sampler.launches


_stopwatch = cache(_Stopwatch)


def _launches(seconds: float, sample: tuple[float, int]) -> int:
    return max(min(math.ceil(sample[0] / seconds), sample[1]), 1)


def screen(runner: Runner, lanes: Sequence[Lane], leader: float) -> list[Timing | Outcome]:
    """A few short samples of each lane. `leader` is the best time so far."""
    watch, timings = _stopwatch(runner), {}
    failures = watch.set(lanes, _SCREENING_SAMPLE[1])

    def look(trial: int, lane: Lane) -> None:
        nonlocal leader
        sampler = watch.sampler(trial, lane, 1, in_graph=False)
        watch.sample(sampler)
        samples = [watch.sample(sampler)]
        if samples[0] < _LONG:
            sampler = watch.sampler(trial, lane, _launches(samples.pop(), _SCREENING_SAMPLE), lane.in_graph)
        if not samples or samples[0] < _CLEAR_LOSS * leader:
            samples += [watch.sample(sampler) for _ in range(_SCREENING_SAMPLES - len(samples))]
        leader = min(leader, *samples)
        timings[trial] = sampler.timing(samples)

    watch.each(lanes, look, Phase.warming)
    return [failures.get(trial) or timings[trial] for trial in range(len(lanes))]


def race(runner: Runner, lanes: Sequence[Lane]) -> list[Timing | Outcome]:
    """Sample the lanes in turn, round after round, so that they all see the same clock speeds."""
    watch, samplers = _stopwatch(runner), {}
    kind = "host" if runner.spec.device.target == "host" else "device"
    failures = watch.set(lanes, _FINAL_SAMPLE[kind][1])

    def warm_up(trial: int, lane: Lane) -> None:
        launches = _launches(lane.seconds, _FINAL_SAMPLE[kind])
        samplers[trial] = watch.sampler(trial, lane, launches, lane.in_graph)
        if lane.seconds < _LONG:
            watch.sample(samplers[trial])

    watch.each(lanes, warm_up, Phase.warming)
    samples: dict[int, list[float]] = {trial: [] for trial in samplers}
    order, shuffler, spent = list(samplers), random.Random(0), 0.0
    for count in range(_ROUNDS[kind]):
        if count >= _FEWEST_ROUNDS and spent > _RACE_SECONDS:
            break
        shuffler.shuffle(order)
        for trial in (trial for trial in order if trial not in failures):
            with watch.blaming(trial):
                samples[trial].append(watch.sample(samplers[trial]))
                spent += samples[trial][-1] * samplers[trial].launches
    return [failures.get(trial) or samplers[trial].timing(samples[trial]) for trial in range(len(lanes))]
