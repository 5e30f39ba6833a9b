"""Launching and checking cases on an open device. An executor does this, and so does `muster repro`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from muster import Backend, Device, Instance, LaunchError, LoadError, OutOfMemory, Unsupported
from muster.launch.binding import Stage
from muster.launch.launching import Enqueue, Launcher
from muster.launch.shared_objects import have_variables_changed
from muster.model.expressions import Values
from muster.model.targets import vendor_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.checks import device_checker
from muster_sweep.checks.allocator import Allocator
from muster_sweep.checks.buffers import Testbed, Workspace
from muster_sweep.checks.checker import Checker, Repeat
from muster_sweep.checks.surroundings import LATE, Surroundings
from muster_sweep.execution import progress
from muster_sweep.execution.outcomes import Outcome, Trial, WrongStream, outcome_of
from muster_sweep.execution.overlapping import Side, in_two_streams, in_two_threads
from muster_sweep.execution.progress import Phase, ProgressPage
from muster_sweep.execution.threads import LateWrite, Threads
from muster_sweep.functions.loading import Functions
from muster_sweep.functions.pool import StrayWrite
from muster_sweep.verdicts import Verdict

_VERDICTS = {
    LateWrite: Verdict.nondeterministic,
    WrongStream: Verdict.nondeterministic,
    StrayWrite: Verdict.out_of_bounds,
    Unsupported: Verdict.unsupported,
    OutOfMemory: Verdict.unsupported,
    LoadError: Verdict.load_error,
    LaunchError: Verdict.crashed,
}
#: The modes in which a case runs beside a twin that has other values.
CONCURRENT_MODES = ("streams", "threads")
#: Multiply-adds.
_SLOW_REFERENCE = 1e9
#: A call that fails sooner than this may have failed before it compiled or loaded what it needs.
_STARTED_SECONDS = 0.5
#: The errors after which other cases can go on in the same process.
CASE_ERRORS = tuple(_VERDICTS)


class ExecutorSpec(Struct, frozen=True):
    """Where and how cases run."""

    backend: Backend
    device: Device
    #: The device checker's binary, or None for the NumPy checker.
    checker: str | None
    #: The bytes that one executor may use.
    memory: int
    #: The bytes of reference products that its checker keeps, where many batches meet one problem in a row.
    kept: int = 0


class Lane(Struct, frozen=True):
    """A stream with buffers and a checker of its own."""

    allocator: Allocator
    checker: Checker
    stream: int

    def prepare(self, contract: DataContract, case: Case) -> Testbed:
        testbed = self.allocator.allocate(contract, case)
        self.checker.prepare(testbed)
        return testbed


def outcome_of_error(error: Exception) -> Outcome:
    return Outcome(
        next(verdict for kind, verdict in _VERDICTS.items() if isinstance(error, kind)), str(error)
    )


class Runner:
    def __init__(self, spec: ExecutorSpec, page: ProgressPage) -> None:
        self.spec, self.page = spec, page
        self.context = spec.backend.open(spec.device)
        self._shared = self.context.share(page.address, progress.SIZE)
        self._lanes: dict[tuple[bool, int], Lane] = {}
        self._launchers: dict[int, Launcher | LoadError] = {}
        self._last_launchers: dict[int, Launcher | LoadError] = {}
        self._warm: set[int] = set()
        self._threads = Threads(self.context) if spec.device.target == "host" else None
        self.functions = Functions(self.context, spec.device, spec.memory)
        #: Those of the batch that have left a thread or a changed variable. It then takes no other batch.
        self.lasting: set[int] = set()
        self.instances: Sequence[Instance] = ()
        self.contract: DataContract

    def load(self, instances: Sequence[Instance]) -> None:
        """Take a batch of instances that share a data contract. Each is loaded when it is first run.

        Modules are unloaded one batch late, so that those which this batch shares with the last stay.
        """
        for launcher in self._last_launchers.values():
            if isinstance(launcher, Launcher):
                launcher.close()
        self._last_launchers = self._launchers
        self.instances, self.contract = instances, data_contract(instances[0])
        self._launchers, self._warm = {}, set()

    def lane(self, use_numpy: bool = False, number: int = 0, contract: DataContract | None = None) -> Lane:
        spec, computation = self.spec, (contract or self.contract).computation
        use_numpy = use_numpy or not spec.checker or not device_checker.handles(computation)
        if (use_numpy, number) not in self._lanes:
            stream = self.context.create_stream()
            checker: Checker
            if use_numpy or not spec.checker:
                from muster_sweep.checks.numpy_checker import NumpyChecker

                checker = NumpyChecker(self.context, self.page.publish)
            else:
                checker = device_checker.DeviceChecker(
                    self.context, spec.device, spec.checker, stream, self._shared, spec.kept
                )
            allocator = Allocator(self.context, spec.device, stream, spec.memory, on_host=use_numpy)
            self._lanes[use_numpy, number] = Lane(allocator, checker, stream)
        return self._lanes[use_numpy, number]

    def run(self, trials: Sequence[Trial]) -> dict[int, Outcome]:
        """Return every outcome but plain passes, by index. Neighbouring trials of a case share buffers.

        If an instance that has neighbours leaves a thread or a changed variable, that is the only outcome.
        """
        lane = self.lane()
        outcomes: dict[int, Outcome] = {}
        ran: dict[int, tuple[Testbed, Workspace | None]] = {}
        trial = 0
        for case, own in groupby(trials, itemgetter(0)):
            members = [member for _, member in own]
            self.page.begin_trial(trial)
            try:
                testbed = lane.prepare(self.contract, case)
            except (Unsupported, OutOfMemory, LoadError) as error:
                for _ in members:
                    self.page.begin_trial(trial)
                    outcomes[trial] = outcome_of_error(error)
                    trial += 1
                continue
            if case.work(self.contract.computation) > _SLOW_REFERENCE:
                self.context.synchronize()  # The reference's time is not the kernel's.
            for member in members:
                self.page.begin_trial(trial)
                began = time.monotonic()
                try:
                    if case.mode not in CONCURRENT_MODES:
                        ran[trial] = testbed, self.launch(lane, testbed, member, trial)
                    elif outcome := self._launch_beside_twin(lane, testbed, member, trial, ran):
                        outcomes[trial] = outcome
                except CASE_ERRORS as error:
                    outcomes[trial] = outcome_of_error(error)
                    if isinstance(error, LaunchError) and time.monotonic() - began > _STARTED_SECONDS:
                        self._warm.add(member)
                if have_variables_changed():
                    self.lasting.add(member)
                if self.lasting and len(self.instances) > 1:
                    return {trial: Outcome(Verdict.passed, must_be_alone=True)}
                trial += 1
        for slot, flags in lane.checker.collect(trial).items():
            if slot in ran:
                outcomes[slot] = outcome_of(*ran[slot], flags)
        for slot in ran if self.functions.remarks else ():
            if remark := self.functions.remark_on(self.instances[trials[slot][1]]):
                outcomes.setdefault(slot, Outcome(Verdict.passed, remark))
        self.page.settle()
        return outcomes

    def set_up(self, cases: Sequence[Case]) -> None:
        """Do all that `run` does for these cases, but launch no instance."""
        for case in cases:
            with suppress(Unsupported, OutOfMemory, LoadError):
                self.lane().prepare(self.contract, case)
        self.settle()
        self.give_back()

    def launch(
        self,
        lane: Lane,
        testbed: Testbed,
        member: int,
        slot: int,
        after_each: Callable[[], None] | None = None,
        slot_step: int = 0,
    ) -> Workspace | None:
        """Launch and check a case as often as it asks. Raises one of CASE_ERRORS.

        With a `slot_step` of 1, each launch has a slot of its own.
        """
        if testbed.case.mode == "refill":
            self._launch_on_other_values(lane, testbed, member, slot)
        run, workspace = self._prepare(lane, testbed, member, slot)
        case, checker, page, launcher = testbed.case, lane.checker, self.page, self._launcher(member)
        is_compared = case.repeats > 1 and self.instances[member].deterministic
        for count in range(case.repeats):
            if case.mode == "graph" and count == 1:
                run = self._captured(lane, testbed, workspace, run, member)
            if workspace:
                checker.poison_workspace(workspace)
            serial = page.begin_launch(Phase.launching if member in self._warm else Phase.warming)
            repeat = Repeat.ignore if not is_compared else Repeat.compare if count else Repeat.remember
            try:
                run()
                if self._threads and self._threads.have_grown():
                    self._note_thread(member)
                    page.enter(Phase.warming)  # The wait is not the kernel's time.
                    self._threads.watch(testbed)
                if launcher.has_libraries and (error := launcher.take_error()):
                    raise LaunchError(f"{error}, though it returned 0")
            except CASE_ERRORS:
                self._clear_up(member)
                page.enter(Phase.own)
                checker.check(slot, serial, repeat, workspace)  # It may have written before it gave up.
                raise
            page.enter(Phase.own)
            checker.check(slot, serial, repeat, workspace)
            self._warm.add(member)
            slot += slot_step
            if after_each:
                after_each()
        return workspace

    def _launch_on_other_values(self, lane: Lane, testbed: Testbed, member: int, slot: int) -> None:
        """Launch at the same addresses and sizes, unchecked, and then give the buffers their own values."""
        try:
            lane.checker.prepare(testbed.with_other_values())
            run, workspace = self._prepare(lane, testbed, member, slot)
            if workspace:
                lane.checker.poison_workspace(workspace)
            self.page.begin_launch(Phase.launching if member in self._warm else Phase.warming)
            run()
            self.settle()
        except CASE_ERRORS:
            self._clear_up(member)
            self.settle()
            raise
        finally:
            self.page.enter(Phase.own)
        lane.checker.prepare(testbed)

    def _clear_up(self, member: int) -> None:
        """After a call that was not a clean launch, keep what it left behind from the next instance."""
        if isinstance(launcher := self._launchers.get(member), Launcher):
            launcher.take_error()
        if self._threads and self._threads.have_grown():
            self._note_thread(member)

    def _note_thread(self, member: int) -> None:
        """An array library's pool of threads serves all of its functions, so they may stay together."""
        if not self.instances[member].functions:
            self.lasting.add(member)

    def _launcher(self, member: int) -> Launcher:
        if member not in self._launchers:
            self.page.enter(Phase.loading)
            try:
                self._launchers[member] = Launcher(
                    self.instances[member],
                    self.context,
                    lambda data: self._shared + self.page.scalar_offset(data),
                    self.functions.load,
                )
            except LoadError as error:
                self._launchers[member] = error
            self.page.enter(Phase.own)
        if isinstance(launcher := self._launchers[member], LoadError):
            raise LoadError(str(launcher))
        return launcher

    def _prepare(
        self, lane: Lane, testbed: Testbed, member: int, slot: int | None
    ) -> tuple[Enqueue, Workspace | None]:
        """Bind an instance to a testbed. Given a slot, also run its `prepare` steps."""
        if self._threads:
            self._threads.mark()
        launcher = self._launcher(member)
        self.functions.begin(testbed)
        values, workspace = testbed.values, None
        if size := self._workspace_size(launcher, testbed, member):
            workspace = lane.allocator.workspace(testbed, size)
            values = {**values, "workspace": workspace.window.pointer}
        run = self._surrounded(launcher, testbed, values, workspace)
        if testbed.prepared and slot is not None:
            self._fill_prepared(
                lane, testbed, member, slot, launcher.launching(values, Stage.prepare), workspace
            )
        return run, workspace

    @cached_property
    def _surroundings(self) -> Surroundings:
        if not vendor_of(self.spec.device.target):
            raise Unsupported("only NVIDIA's and AMD's GPUs have surroundings")
        if not self.spec.checker:
            raise Unsupported("not run: hostile surroundings need the device checker")
        return Surroundings(self.context, self.spec.device, self.spec.checker, self._nonblocking_stream)

    def _surrounded(
        self, launcher: Launcher, testbed: Testbed, values: Values, workspace: Workspace | None
    ) -> Enqueue:
        if (name := testbed.case.surroundings) == "quiet":
            return launcher.launching(values)
        if testbed.case.mode != "plain":
            raise Unsupported(f"a case in the mode {testbed.case.mode} has only quiet surroundings")
        surround = self._surroundings.of(testbed, workspace, launcher.has_python)
        if name in LATE:
            values = {**values, "stream": self._surroundings.stream}
        return launcher.launching(values, surround=surround)

    def _fill_prepared(
        self, lane: Lane, testbed: Testbed, member: int, slot: int, run: Enqueue, workspace: Workspace | None
    ) -> None:
        """The check of the first launch also finds whatever these steps have damaged."""
        for buffer in (*testbed.prepared.values(), *filter(None, [workspace])):
            lane.checker.poison_workspace(buffer)
        serial = self.page.begin_launch(Phase.launching if member in self._warm else Phase.warming)
        try:
            run()
        except CASE_ERRORS:
            self._clear_up(member)
            self.page.enter(Phase.own)
            lane.checker.check(slot, serial, Repeat.ignore, workspace)
            raise
        self.page.enter(Phase.own)
        lane.checker.keep_prepared(slot, workspace)

    def _workspace_size(self, launcher: Launcher, testbed: Testbed, member: int) -> int:
        self.page.enter(Phase.launching if member in self._warm else Phase.warming)
        try:
            size = launcher.workspace_size(testbed.values)
        except CASE_ERRORS:
            self._clear_up(member)
            self.page.enter(Phase.own)
            raise
        self.page.enter(Phase.own)
        return size

    def supports(self, member: int, case: Case) -> bool:
        """Ask an instance's own library about a case, without launching it."""
        self.page.begin_trial(0)
        try:
            self._prepare(self.lane(), self.lane().allocator.allocate(self.contract, case), member, None)
        except CASE_ERRORS:
            return False
        self._clear_up(member)
        return True

    def _captured(
        self, lane: Lane, testbed: Testbed, workspace: Workspace | None, run: Enqueue, member: int
    ) -> Enqueue:
        """Work on the default stream breaks the capture of a blocking stream, and escapes another's."""
        launcher = self._launcher(member)
        if launcher.keeps_to_stream[Stage.launch]:
            if replay := self.context.capture(lane.stream, run):
                return replay
            self._clear_up(member)
            values = {**testbed.values, "stream": self._nonblocking_stream}
            values |= {"workspace": workspace.window.pointer} if workspace else {}
            has_escaped = self.context.capture(self._nonblocking_stream, launcher.launching(values))
            self._clear_up(member)
            self.settle()
            lane.checker.prepare(testbed)
            if has_escaped:
                raise WrongStream(
                    "it does work on the wrong stream: the default stream breaks its capture in a graph"
                )
        raise Unsupported("its launch cannot be captured in a graph")

    @cached_property
    def _nonblocking_stream(self) -> int:
        return self.context.create_nonblocking_stream()

    def _launch_beside_twin(
        self,
        lane: Lane,
        testbed: Testbed,
        member: int,
        slot: int,
        ran: dict[int, tuple[Testbed, Workspace | None]],
    ) -> Outcome | None:
        """Run a case beside a twin with other data. Return the twin's failure; its own goes to its slot."""
        launcher, is_host = self._launcher(member), self.spec.device.target == "host"
        if launcher.has_functions:
            raise Unsupported("a function is not called twice at once")
        if testbed.case.mode == "threads" and not is_host:
            raise Unsupported("native threads call only the host's kernels")
        if not launcher.keeps_to_stream[Stage.launch] and not is_host:
            raise Unsupported("it takes no stream as an argument")
        other = self.lane(number=1)
        twin = other.prepare(self.contract, replace(testbed.case, seed=testbed.case.seed + 1))
        own_side = Side(lane.checker, slot, testbed, *self._prepare(lane, testbed, member, slot))
        twin_side = Side(other.checker, 0, twin, *self._prepare(other, twin, member, 0))
        try:
            if testbed.case.mode == "threads":
                in_two_threads(self.context, self.page, launcher, own_side, twin_side)
            else:
                in_two_streams(self.context, self.page, own_side, twin_side)
        except CASE_ERRORS:
            self.page.enter(Phase.own)
            lane.checker.prepare(testbed)
            raise
        finally:
            launcher.take_error()
            flags = other.checker.collect(1).get(0)
            self.page.settle()
        ran[slot] = testbed, own_side.workspace
        return outcome_of(twin, twin_side.workspace, flags) if flags else None

    def give_back(self) -> None:
        """Free what a really large case has leased, so that another executor can have it."""
        for lane in self._lanes.values():
            lane.allocator.give_back()

    def settle(self) -> None:
        self.context.synchronize()
        self.page.settle()
