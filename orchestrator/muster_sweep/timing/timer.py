"""Timing launches, in an executor. `screen` and `final_rounds` are what a supervisor calls."""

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
from muster.launch.binding import Stage
from muster.launch.launching import Enqueue, Launcher
from muster.model.problems import nominal_values
from muster.model.steps import CallStep, LibraryStep
from muster_sweep.cases.case import Case
from muster_sweep.cases.grouping import sizes_in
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
#: A launch that takes this many seconds needs no warming up.
_LONG = 0.01
#: A long launch that takes this many times the best time is sampled only once.
_CLEARLY_SLOWER = 2.0
_ROUNDS = {"host": 61, "device": 15}
_FEWEST_ROUNDS = 5
#: The final rounds end after this many seconds, but never before `_FEWEST_ROUNDS`.
_FINAL_SECONDS = 2.0
_SCALAR_SIZE = 16
_FIXED_WORK = timeit.Timer("sum(range(1000))")


class TimedTrial(Struct, frozen=True):
    """A problem that an instance has just passed. A request has one for each loaded instance, in order."""

    #: The sizes, the scalars and split_k.
    given: dict[str, Any]
    #: Whether it also passed when it was replayed from a graph.
    in_graph: bool
    #: Its fastest sample so far.
    seconds: float = math.inf


class Timing(Struct, frozen=True):
    #: Seconds for one launch.
    samples: tuple[float, ...]
    method: str
    pace: tuple[float, ...]


class _Sampler(Struct):
    """Queues one sample's launches."""

    run: Enqueue
    launches: int
    method: str
    #: On the host, the time of a fixed piece of work after each sample.
    paces: list[float] = field(default_factory=list)

    def timing(self, samples: Sequence[float]) -> Timing:
        pace = (min(self.paces), statistics.median(self.paces)) if self.paces else ()
        return Timing(tuple(samples), self.method, pace)


def _pace() -> float:
    """The time of a fixed piece of work. It shows a core's speed, which a busy hyperthread can halve."""
    return min(_FIXED_WORK.repeat(3, number=1))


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
        """Host code gets an address that the host can read. Kernels get a faster one, on the device."""
        if data not in self._offsets:
            self._offsets[data] = offset = len(self._offsets) * _SCALAR_SIZE
            self._page[offset : offset + len(data)] = data
            self._context.write(self._on_device + offset, data)
        return (self._shared if has_host_code else self._on_device) + self._offsets[data]


class _Timer:
    """What an executor keeps from one request to the next."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._context = runner, runner.context
        self._stream = self._context.create_stream()
        self._operands = Operands(self._context, runner.spec.device)
        self._flush = partial(self._context.clear, *self._operands.scratch(), self._stream)
        self._scalars = _Scalars(runner)
        self._launchers: dict[tuple[str, str], Launcher] = {}
        self._failures: dict[int, Outcome] = {}
        #: The bytes of workspace that each trial needs.
        self._workspaces: dict[int, int] = {}

    @contextmanager
    def blaming(self, index: int, phase: Phase = Phase.launching) -> Iterator[None]:
        """Mark a trial as running. After an error that leaves the device usable, it is timed no more."""
        page = self._runner.page
        page.begin_trial(index)
        page.begin_launch(phase)
        try:
            yield
        except CASE_ERRORS as error:
            self._failures[index] = outcome_of_error(error)
        self._context.synchronize()
        page.enter(Phase.own)
        page.settle()

    def for_each(
        self, trials: Sequence[TimedTrial], work: Callable[[int, TimedTrial], None], phase: Phase
    ) -> None:
        for index, trial in enumerate(trials):
            if index not in self._failures:
                with self.blaming(index, phase):
                    work(index, trial)

    def _launcher(self, instance: Instance) -> Launcher:
        if (key := (instance.pack, instance.name)) not in self._launchers:
            has_host_code = any(isinstance(step, LibraryStep | CallStep) for step in instance.all_steps())
            self._launchers[key] = Launcher(
                instance, self._context, partial(self._scalars.address, has_host_code)
            )
        return self._launchers[key]

    def prepare(self, trials: Sequence[TimedTrial], most_launches: int) -> dict[int, Outcome]:
        """Lay out the trials' operands. Return the failures by index; later ones are added to that dict."""
        instances, computation = self._runner.instances, self._runner.contract.computation
        output = computation.output
        self._failures, self._workspaces = {}, {}
        self._scalars.forget()
        self._sizes = operand_bytes(computation, trials[0].given)

        def size_workspace(index: int, trial: TimedTrial) -> None:
            values = self._values(index, trial, 0)
            self._workspaces[index] = self._launcher(instances[index]).workspace_size(values)

        try:
            self._copies = self._operands.copies(computation, trials[0].given, most_launches)
            if any(instance.alias for instance in instances):
                for copy in self._copies:
                    self._operands.fill(copy[output.name], self._sizes[output.name], output.dtype)
            self._workspace = self._operands.workspace(0)
            self.for_each(trials, size_workspace, Phase.warming)
            self._workspace = self._operands.workspace(max(self._workspaces.values(), default=0))
        except CASE_ERRORS as error:
            self._failures |= dict.fromkeys(range(len(trials)), outcome_of_error(error))
        return self._failures

    def _values(self, index: int, trial: TimedTrial, copy: int) -> dict[str, Any]:
        instance, pointers = self._runner.instances[index], self._copies[copy]
        sm_count = self._runner.spec.device.sm_count
        values = (
            nominal_values(instance.computation, trial.given, sm_count, instance.signature.buffers) | pointers
        )
        if groups := instance.signature.groups:
            values["max_group_size"] = max(sizes_in(groups, Case(**trial.given)))
        if instance.alias:
            values[instance.alias] = pointers[instance.computation.output.name]
        return values | {"stream": self._stream, "workspace": self._workspace}

    def sampler(
        self, index: int, trial: TimedTrial, launches: int, in_graph: bool, owner: int = 0
    ) -> _Sampler:
        """Each launch takes the next copy of the operands. Clearing its `zeroed` buffers is timed too.

        Its `prepare` steps run now. Their results last until another sampler is made for the same owner.
        """
        instance, count = self._runner.instances[index], min(launches, len(self._copies))
        launcher = self._launcher(instance)
        prepared = self._operands.prepared(owner, launcher.buffer_sizes(self._values(index, trial, 0)), count)
        sizes = self._sizes | {"workspace": self._workspaces[index]}
        copies = []
        for copy in range(count):
            values = self._values(index, trial, copy) | prepared[copy]
            runs: list[Enqueue] = [
                partial(self._context.clear, values[name], sizes[name], self._stream)
                for name in instance.zeroed
                if sizes[name]
            ]
            for run in [*runs, launcher.launching(values, Stage.prepare)] if instance.prepare else ():
                run()
            copies.append([*runs, launcher.launching(values)])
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


_timer = cache(_Timer)


def _launches(seconds: float, sample: tuple[float, int]) -> int:
    return max(min(math.ceil(sample[0] / seconds), sample[1]), 1)


def screen(runner: Runner, trials: Sequence[TimedTrial], best: float) -> list[Timing | Outcome]:
    """Take a few short samples of each trial. `best` is the best time so far."""
    timer, timings = _timer(runner), {}
    failures = timer.prepare(trials, _SCREENING_SAMPLE[1])

    def sample_briefly(index: int, trial: TimedTrial) -> None:
        nonlocal best
        sampler = timer.sampler(index, trial, 1, in_graph=False)
        timer.sample(sampler)  # This one warms it up.
        first = timer.sample(sampler)
        if first < _LONG:
            sampler = timer.sampler(index, trial, _launches(first, _SCREENING_SAMPLE), trial.in_graph)
            samples = [timer.sample(sampler) for _ in range(_SCREENING_SAMPLES)]
        elif first < _CLEARLY_SLOWER * best:
            samples = [first, *(timer.sample(sampler) for _ in range(_SCREENING_SAMPLES - 1))]
        else:
            samples = [first]
        best = min(best, *samples)
        timings[index] = sampler.timing(samples)

    timer.for_each(trials, sample_briefly, Phase.warming)
    return [failures.get(index) or timings[index] for index in range(len(trials))]


def final_rounds(runner: Runner, trials: Sequence[TimedTrial]) -> list[Timing | Outcome]:
    """Sample the trials in turn, round after round, so that all see the same clock speeds."""
    timer, samplers = _timer(runner), {}
    kind = "host" if runner.spec.device.target == "host" else "device"
    failures = timer.prepare(trials, _FINAL_SAMPLE[kind][1])

    def warm_up(index: int, trial: TimedTrial) -> None:
        launches = _launches(trial.seconds, _FINAL_SAMPLE[kind])
        samplers[index] = timer.sampler(index, trial, launches, trial.in_graph, owner=index)
        if trial.seconds < _LONG:
            timer.sample(samplers[index])

    timer.for_each(trials, warm_up, Phase.warming)
    samples: dict[int, list[float]] = {index: [] for index in samplers}
    order, shuffler, spent = list(samplers), random.Random(0), 0.0
    for count in range(_ROUNDS[kind]):
        if count >= _FEWEST_ROUNDS and spent > _FINAL_SECONDS:
            break
        shuffler.shuffle(order)
        for index in (index for index in order if index not in failures):
            with timer.blaming(index):
                samples[index].append(timer.sample(samplers[index]))
                spent += samples[index][-1] * samplers[index].launches
    return [failures.get(index) or samplers[index].timing(samples[index]) for index in range(len(trials))]
