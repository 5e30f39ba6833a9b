"""Launching and checking cases on an open device. An executor does this, and so does `muster repro`."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from muster import Backend, Device, Instance, LaunchError, LoadError, MusterError, OutOfMemory, Unsupported
from muster.launching import Launcher, Run
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.checks import device_checker
from muster_sweep.checks.checker import Checker, Repeat
from muster_sweep.checks.scene import Scene, Stage, Workspace
from muster_sweep.execution import progress
from muster_sweep.execution.outcomes import Outcome, Round, outcome_of
from muster_sweep.execution.progress import Phase, Progress
from muster_sweep.execution.residue import Threads
from muster_sweep.verdicts import Verdict

#: How long a thread that outlives its launch is watched, and how many that do not end are.
_THREAD_SECONDS = 0.1
_MOST_THREADS_WATCHED = 3


class LateWrite(MusterError):
    """A buffer changed after the launch had returned."""


_VERDICTS = {
    LateWrite: Verdict.nondeterministic,
    Unsupported: Verdict.unsupported,
    OutOfMemory: Verdict.unsupported,
    LoadError: Verdict.load_error,
    LaunchError: Verdict.crashed,
}
#: The errors after which other cases can go on in the same process.
CASE_ERRORS = tuple(_VERDICTS)


class Site(Struct, frozen=True):
    """Where and how cases run."""

    backend: Backend
    device: Device
    #: The device checker's binary, or None for the NumPy checker.
    checker: str | None
    #: The bytes that one executor may use.
    memory: int
    #: The bytes of reference products that its checker keeps, where many batches meet one problem in a row.
    kept: int = 0


class Bench(Struct, frozen=True):
    """A stream with buffers and a checker of its own."""

    stage: Stage
    checker: Checker
    stream: int

    def set(self, contract: DataContract, case: Case) -> Scene:
        scene = self.stage.set(contract, case)
        self.checker.prepare(scene)
        return scene


def outcome_of_error(error: Exception) -> Outcome:
    return Outcome(
        next(verdict for kind, verdict in _VERDICTS.items() if isinstance(error, kind)), str(error)
    )


class Runner:
    def __init__(self, site: Site, page: Progress) -> None:
        self.site, self.page = site, page
        self.context = site.backend.open(site.device)
        self._shared = self.context.share(page.address, progress.SIZE)
        self._benches: dict[tuple[bool, int], Bench] = {}
        self._launchers: dict[int, Launcher | LoadError] = {}
        self._last_launchers: dict[int, Launcher | LoadError] = {}
        self._warm: set[int] = set()
        self._threads = Threads() if site.device.target == "host" else None
        self._threads_watched = 0
        #: Those of the batch that have left a thread running. The executor then takes no other batch.
        self.threaded: set[int] = set()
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

    def bench(self, use_numpy: bool = False, lane: int = 0, contract: DataContract | None = None) -> Bench:
        site, signature = self.site, (contract or self.contract).signature
        use_numpy = use_numpy or not site.checker or not device_checker.handles(signature)
        if (use_numpy, lane) not in self._benches:
            stream = self.context.create_stream()
            checker: Checker
            if use_numpy or not site.checker:
                from muster_sweep.checks.numpy_checker import NumpyChecker

                checker = NumpyChecker(self.context, self.page.publish)
            else:
                checker = device_checker.DeviceChecker(
                    self.context, site.device, site.checker, stream, self._shared, site.kept
                )
            stage = Stage(self.context, site.device, stream, site.memory, on_host=use_numpy)
            self._benches[use_numpy, lane] = Bench(stage, checker, stream)
        return self._benches[use_numpy, lane]

    def run(self, rounds: Sequence[Round]) -> dict[int, Outcome]:
        """Run each case on its instances. Return all outcomes but passes, by their place in that order.

        If an instance that has neighbours leaves a thread running, that is the only outcome.
        """
        bench = self.bench()
        outcomes: dict[int, Outcome] = {}
        ran: dict[int, tuple[Scene, Workspace | None]] = {}
        task = 0
        for case, members in rounds:
            self.page.begin_task(task)
            try:
                scene = bench.set(self.contract, case)
            except (Unsupported, OutOfMemory) as error:
                for _ in members:
                    self.page.begin_task(task)
                    outcomes[task] = outcome_of_error(error)
                    task += 1
                continue
            if case.work(self.contract.signature) > 1e9:
                self.context.synchronize()  # The reference's time is not the kernel's.
            for member in members:
                self.page.begin_task(task)
                try:
                    if case.mode != "streams":
                        ran[task] = scene, self.launch(bench, scene, member, task)
                    elif outcome := self._launch_in_two_streams(bench, scene, member, task, ran):
                        outcomes[task] = outcome
                except CASE_ERRORS as error:
                    outcomes[task] = outcome_of_error(error)
                if self.threaded and len(self.instances) > 1:
                    return {task: Outcome(Verdict.passed, has_thread=True)}
                task += 1
        for slot, flags in bench.checker.collect(task).items():
            if slot in ran:
                outcomes[slot] = outcome_of(*ran[slot], flags)
        self.page.settle()
        return outcomes

    def launch(
        self, bench: Bench, scene: Scene, member: int, slot: int, after_each: Callable[[], None] | None = None
    ) -> Workspace | None:
        """Launch and check a case as often as it asks. Raises one of CASE_ERRORS."""
        run, workspace = self._prepare(bench, scene, member)
        case, checker, page, launcher = scene.case, bench.checker, self.page, self._launcher(member)
        is_compared = case.repeats > 1 and self.instances[member].deterministic
        for count in range(case.repeats):
            if case.mode == "graph" and count == 1:
                run = self._captured(bench, run, member)
            if workspace:
                checker.soil(workspace)
            serial = page.begin_launch(Phase.launching if member in self._warm else Phase.warming)
            repeat = Repeat.ignore if not is_compared else Repeat.compare if count else Repeat.remember
            try:
                run()
                if self._threads and self._threads.have_grown():
                    self._watch_thread(self._threads, scene, member)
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
            if after_each:
                after_each()
        return workspace

    def _watch_thread(self, threads: Threads, scene: Scene, member: int) -> None:
        """A pool's threads may outlive a launch, if they leave its buffers alone. Raises LateWrite."""

        def contents() -> dict[str, list[bytes]]:
            windows = {name: scene.buffers[name].window for name in scene.guarded}
            return {
                name: [self.context.read(address, window.span) for address, _ in window.segments()]
                for name, window in windows.items()
            }

        self.threaded.add(member)
        if self._threads_watched < _MOST_THREADS_WATCHED:
            before = contents()
            self.page.enter(Phase.loading)  # The wait is not the kernel's time.
            self._threads_watched += not threads.wait(_THREAD_SECONDS)
            if changed := [name for name, after in contents().items() if after != before[name]]:
                raise LateWrite(f"a thread that it left running wrote to {changed[0]} after it had returned")
        threads.mark()

    def _clear_up(self, member: int) -> None:
        """After a call that was not a clean launch, keep what it left behind from the next instance."""
        if isinstance(launcher := self._launchers.get(member), Launcher):
            launcher.take_error()
        if self._threads and self._threads.have_grown():
            self.threaded.add(member)

    def _launcher(self, member: int) -> Launcher:
        if member not in self._launchers:
            self.page.enter(Phase.loading)
            try:
                self._launchers[member] = Launcher(
                    self.instances[member],
                    self.context,
                    lambda data: self._shared + self.page.scalar_offset(data),
                )
            except LoadError as error:
                self._launchers[member] = error
            self.page.enter(Phase.own)
        if isinstance(launcher := self._launchers[member], LoadError):
            raise LoadError(str(launcher))
        return launcher

    def _prepare(self, bench: Bench, scene: Scene, member: int) -> tuple[Run, Workspace | None]:
        if self._threads:
            self._threads.mark()
        launcher = self._launcher(member)
        if not (size := self._workspace_size(launcher, scene, member)):
            return launcher.prepare(scene.values), None
        workspace = bench.stage.workspace(scene, size)
        return launcher.prepare({**scene.values, "workspace": workspace.window.pointer}), workspace

    def _workspace_size(self, launcher: Launcher, scene: Scene, member: int) -> int:
        self.page.enter(Phase.launching if member in self._warm else Phase.warming)
        try:
            size = launcher.workspace_size(scene.values)
        except CASE_ERRORS:
            self._clear_up(member)
            self.page.enter(Phase.own)
            raise
        self.page.enter(Phase.own)
        return size

    def supports(self, member: int, case: Case) -> bool:
        """Ask an instance's own library about a case, without launching it."""
        self.page.begin_task(0)
        try:
            self._prepare(self.bench(), self.bench().stage.set(self.contract, case), member)
        except CASE_ERRORS:
            return False
        self._clear_up(member)
        return True

    def _captured(self, bench: Bench, run: Run, member: int) -> Run:
        if self._launcher(member).keeps_to_stream and (replay := self.context.capture(bench.stream, run)):
            return replay
        self._clear_up(member)
        raise Unsupported("its launch cannot be captured in a graph")

    def _launch_in_two_streams(
        self,
        bench: Bench,
        scene: Scene,
        member: int,
        slot: int,
        ran: dict[int, tuple[Scene, Workspace | None]],
    ) -> Outcome | None:
        """Run a case beside a twin with other data. Return the twin's failure; its own goes to its slot."""
        if not self._launcher(member).keeps_to_stream and self.site.device.target != "host":
            raise Unsupported("it cannot be told a stream")
        other = self.bench(lane=1)
        twin = other.set(self.contract, replace(scene.case, seed=scene.case.seed + 1))
        first, workspace = self._prepare(bench, scene, member)
        second, twin_workspace = self._prepare(other, twin, member)
        try:
            for _ in range(scene.case.repeats):
                if workspace and twin_workspace:
                    bench.checker.soil(workspace)
                    other.checker.soil(twin_workspace)
                serial = self.page.begin_launch(Phase.launching)
                self.context.overlap(first, second)
                self.page.enter(Phase.own)
                bench.checker.check(slot, serial, Repeat.ignore, workspace)
                other.checker.check(0, serial, Repeat.ignore, twin_workspace)
        except CASE_ERRORS:
            self.page.enter(Phase.own)
            bench.checker.prepare(scene)
            raise
        finally:
            self._launcher(member).take_error()
            flags = other.checker.collect(1).get(0)
            self.page.settle()
        ran[slot] = scene, workspace
        return outcome_of(twin, twin_workspace, flags) if flags else None

    def settle(self) -> None:
        self.context.synchronize()
        self.page.settle()
