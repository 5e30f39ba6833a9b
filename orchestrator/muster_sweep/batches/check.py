"""Checking a batch: instances that share a data contract, and so each case's buffers and reference."""

import os
from collections import deque
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from muster_sweep.batches.measuring import Measurer
from muster_sweep.batches.records import Batch, Checkpoint, Update
from muster_sweep.batches.results import Results
from muster_sweep.batches.trials import Trials
from muster_sweep.cases.case import Case
from muster_sweep.checks.surroundings import LATE
from muster_sweep.diagnosis import races
from muster_sweep.diagnosis.blame import Author
from muster_sweep.diagnosis.confirm import Crowded, author_of_death, confirm
from muster_sweep.diagnosis.repro import repro_command
from muster_sweep.execution.client import Client, History
from muster_sweep.execution.isolation import compatible_groups
from muster_sweep.execution.outcomes import Outcome, Trial
from muster_sweep.execution.supervisor import Death, ExecutorError, Supervisor
from muster_sweep.verdicts import Finding, Verdict, gravest

#: An instance stops after it has cost this many executors.
CRASH_LIMIT = 16
#: How many executors may die on a batch with no instance to blame.
_MOST_UNEXPLAINED_DEATHS = 3


class BatchCheck:
    """Checks a batch in parts whose instances can share an executor."""

    def __init__(
        self,
        batch: Batch,
        supervisor: Supervisor,
        measurer: Measurer | None = None,
        before_chunk: Callable[[], None] = lambda: None,
    ) -> None:
        """Until `before_chunk` is first called, cases are derived while the executor opens its device."""
        self._batch, self._supervisor, self._measurer = batch, supervisor, measurer
        self._before_chunk = before_chunk

    def updates(self) -> Iterator[Update]:
        batch = self._batch
        parts, checkpoints = deque(compatible_groups(batch.instances)), dict(batch.checkpoints)
        while parts:
            part = parts.popleft()
            jobs, instances = zip(*((batch.jobs[i], batch.instances[i]) for i in part), strict=True)
            own = replace(batch, jobs=jobs, instances=instances, checkpoints=checkpoints)
            check = _SharedCheck(own, self._supervisor, self._measurer)
            for update in check.updates(self._before_chunk):
                if self._supervisor.watcher and (opened := self._supervisor.watcher.take()):
                    update.opened = [(os.fsencode(path), digest) for path, digest in opened]
                    update.openers = jobs
                yield update
            for member, checkpoint in check.evicted.items():
                checkpoints[jobs[member]] = checkpoint
                parts.append([part[member]])


class _SharedCheck:
    """Checks instances that share an executor."""

    def __init__(self, batch: Batch, supervisor: Supervisor, measurer: Measurer | None) -> None:
        self._batch, self._results, self._measurer = batch, Results(batch), measurer
        self._client = Client(supervisor, batch.instances, batch.jobs, batch.timeout)
        self._blamed: set[int] = set()
        self._unexplained_deaths = 0
        #: The instances that must go on in an executor of their own, and how far they have come.
        self.evicted: dict[int, Checkpoint] = {}

    def updates(self, before_chunk: Callable[[], None]) -> Iterator[Update]:
        results = self._results
        for chunk in Trials(self._batch, self._client.device, results.decline, self._client).chunks():
            before_chunk()
            yield from self._run(self._unstopped(chunk))
            if all(state.is_stopped or member in self.evicted for member, state in enumerate(results.states)):
                break
        to_measure = []
        for member in range(len(self._batch.jobs)):
            if member in self.evicted:
                continue
            if self._measurer and results.is_only_wrong(member):
                to_measure.append(member)
            else:
                results.finish(member)
        yield results.take_update()
        for member in to_measure:
            assert self._measurer
            measured = self._measurer.measure(self._batch, self._client, member, results.wrong[member])
            results.finish(member, measured)
            yield results.take_update()

    def _unstopped(self, trials: list[Trial]) -> list[Trial]:
        return [trial for trial in trials if not self._results.states[trial[1]].is_stopped]

    def _run(self, trials: list[Trial]) -> Iterator[Update]:
        while trials := [t for t in trials if t[1] not in self._blamed and t[1] not in self.evicted]:
            try:
                outcomes = self._client.run(trials)
            except Death as death:
                self._explain_death(death)
                continue
            history = self._client.history
            last = next((index for index, o in outcomes.items() if o.is_fatal or o.must_be_alone), None)
            if last is None and (strays := self._strays(trials, outcomes)):
                for member in strays:
                    self._evict(member)
            elif last is None:
                trials = trials[self._record(trials, outcomes, history) :]
            elif outcomes[last].must_be_alone:
                self._evict(trials[last][1])
            else:
                yield from self._run(trials[:last])  # Their results were lost with the executor.
                is_moot = trials[last][1] in self._blamed
                is_done = is_moot or self._record_failure(trials[last], outcomes[last], history)
                trials = self._unstopped(trials[last + is_done :])
            yield self._results.take_update()

    def _strays(self, trials: list[Trial], outcomes: dict[int, Outcome]) -> list[int]:
        """The instances whose work left its stream. It may have spoilt others' results, or mended them."""
        suspects: dict[int, Case] = {}
        for index in sorted(outcomes) if len(self._batch.instances) > 1 else ():
            case, member = trials[index]
            if outcomes[index].flags and outcomes[index].verdict.failed and case.surroundings not in LATE:
                suspects.setdefault(member, case)
        return [member for member, case in suspects.items() if races.strays(self._client, member, case)]

    def _record(self, trials: list[Trial], outcomes: dict[int, Outcome], history: History) -> int:
        """How many trials were recorded. The rest must run again, since a neighbour may have spoilt them."""
        for index, trial in enumerate(trials):
            if not (outcome := outcomes.get(index)):
                self._results.add_pass(*trial)
            elif outcome.verdict is Verdict.passed:
                self._results.add_pass(*trial, outcome.detail)
            elif not outcome.verdict.failed:
                self._results.add_other(*trial, outcome.verdict, outcome.detail)
            elif not self._record_failure(trial, outcome, history):
                return index
        return len(trials)

    def _record_failure(self, trial: Trial, outcome: Outcome, history: History) -> bool:
        """False if it was not the instance's own doing, so that the trial must run again."""
        member = trial[1]
        state, symptom = self._results.states[member], outcome.verdict + " fatal" * outcome.is_fatal
        verdict = state.known.get(symptom)
        if state.reported and trial[0].padding.startswith("huge"):
            # Whatever misreads a stride faults on a huge one, which would hide the clearer finding.
            verdict = verdict or gravest(state.reported)
        if not verdict:
            found = confirm(self._client, trial, outcome, history, has_failed=bool(state.reported))
            if found is None:
                self._results.add_pass(*trial)
                return True
            if isinstance(found, Author):
                self._blame(found)
                return False
            if isinstance(found, Crowded):
                self._evict(member)
                return False
            if state.leaves_stream and races.may_be_earlier_work(found):
                found = replace(found, verdict=Verdict.nondeterministic)
            verdict = found.verdict
            state.leaves_stream |= races.is_wrong_stream(found)
            repro = repro_command(
                self._batch.program, self._batch.instances[member], self._client.device, found.case
            )
            self._results.add_finding(
                member, Finding(verdict, found.message, str(found.case), repro, found.map)
            )
            if found.is_confirmed or not outcome.is_fatal:
                state.known[symptom] = verdict
        self._results.add_other(*trial, verdict, outcome.detail)
        state.deaths += outcome.is_fatal
        self._stop_if_costly(member, verdict, outcome.is_fatal and symptom in state.known)
        return True

    def _stop_if_costly(self, member: int, verdict: Verdict, is_confirmed_death: bool) -> None:
        results = self._results
        if verdict is Verdict.load_error:
            results.stop(member, "")
        elif is_confirmed_death and verdict is Verdict.hung:
            results.stop(member, "stopped at its first confirmed hang")
        elif is_confirmed_death and results.is_derived and not self._client.is_host:
            # Reopening a GPU takes longer than all of an instance's derived cases.
            results.stop(member, "stopped at its first confirmed fault")
        elif (deaths := results.states[member].deaths) >= CRASH_LIMIT:
            results.stop(member, f"stopped after {deaths} faults")

    def _evict(self, member: int) -> None:
        self.evicted[member] = self._results.checkpoint(member)
        self._client.supervisor.replace_executor()

    def _explain_death(self, death: Death) -> None:
        if author := author_of_death(self._client):
            self._blame(author)
            return
        self._unexplained_deaths += 1
        if self._unexplained_deaths > _MOST_UNEXPLAINED_DEATHS:
            raise ExecutorError(
                f"executors on {self._client.device} keep dying while no kernel runs: {death}"
            )

    def _blame(self, author: Author) -> None:
        member, instance = author.member, author.client.instances[author.member]
        repro = repro_command(self._batch.program, instance, self._client.device, author.case)
        finding = Finding(Verdict.crashed, author.message, str(author.case), repro)
        self._client.supervisor.replace_executor()
        if author.client is not self._client:
            self._results.overturn(author.client.jobs[member], instance.name, finding)
            return
        self._blamed.add(member)
        self._results.add_finding(member, finding)
        self._results.add_other(author.case, member, finding.verdict, finding.message)
        self._results.stop(member, "stopped, since it harms the process that it runs in")
