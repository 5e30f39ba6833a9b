"""Checking a batch: instances that share a data contract, and so each case's buffers and reference."""

from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from muster import Problem, Unsupported
from muster.launch.binding import accepted_values
from muster.model.signature import COUNTS
from muster_sweep.batches.records import Batch, Checkpoint, JobState, Update
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import BLIND, Deriver, cases_for_problem
from muster_sweep.cases.fitting import learn_requirements
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.cases.visibility import shows_product
from muster_sweep.checks.checker import SLOTS
from muster_sweep.diagnosis.blame import Author, Replay, name_of
from muster_sweep.diagnosis.investigate import Conclusion, Investigation
from muster_sweep.diagnosis.repro import repro_command
from muster_sweep.execution.client import Client, History
from muster_sweep.execution.health import require_health
from muster_sweep.execution.isolation import compatible_groups
from muster_sweep.execution.outcomes import Outcome, Trial
from muster_sweep.execution.supervisor import Death, ExecutorError, Supervisor
from muster_sweep.verdicts import Finding, Verdict, gravest

#: Multiply-adds sent to an executor at once. They are run again if one of their tasks kills it.
_CHUNK_WORK = {"host": 100_000_000, "device": 2_000_000_000_000}
#: An instance stops after it has cost this many executors.
CRASH_LIMIT = 16
#: How many executors may die on a batch with no instance to blame.
_MOST_UNEXPLAINED_DEATHS = 3


class BatchCheck:
    """Checks a batch in groups of instances that can share an executor."""

    def __init__(self, batch: Batch, supervisor: Supervisor) -> None:
        self._batch, self._supervisor = batch, supervisor

    def updates(self) -> Iterator[Update]:
        batch = self._batch
        groups = deque(compatible_groups(batch.instances))
        progress = dict(batch.progress)
        while groups:
            group = groups.popleft()
            jobs, instances = zip(*((batch.jobs[i], batch.instances[i]) for i in group), strict=True)
            check = _GroupCheck(
                replace(batch, jobs=jobs, instances=instances, progress=progress), self._supervisor
            )
            yield from check.updates()
            for member, reached in check.evicted.items():
                progress[jobs[member]] = reached
                groups.append([group[member]])


class _GroupCheck:
    def __init__(self, batch: Batch, supervisor: Supervisor) -> None:
        self._batch, self._device = batch, supervisor.spec.device
        self._contract = data_contract(batch.instances[0])
        self._client = Client(
            supervisor, self._contract.computation, batch.timeout, batch.instances, batch.jobs
        )
        self._kind = "host" if self._client.is_host else "device"
        earlier = [batch.progress.get(job) for job in batch.jobs]
        self._members = [progress.state if progress else JobState() for progress in earlier]
        self._done = [progress.done if progress else frozenset() for progress in earlier]
        self._is_derived = batch.problems == (Problem(),) and not batch.cases
        self._update = Update()
        #: Each recorded case's text, and the members that it ran on.
        self._recorded: list[tuple[str, list[int]]] = []
        self._blamed: set[int] = set()
        self._unexplained_deaths = 0
        #: The members that must go on in an executor of their own, and how far they have come.
        self.evicted: dict[int, Checkpoint] = {}

    def updates(self) -> Iterator[Update]:
        for chunk in self._chunks():
            yield from self._run([trial for trial in chunk if not self._members[trial[1]].is_stopped])
        self._update.finished = [
            (job, *self._verdict(self._members[member]))
            for member, job in enumerate(self._batch.jobs)
            if member not in self.evicted
        ]
        yield self._take_update()

    def _run(self, trials: list[Trial]) -> Iterator[Update]:
        while trials := [t for t in trials if t[1] not in self._blamed and t[1] not in self.evicted]:
            try:
                outcomes = self._client.run(trials)
            except Death as death:
                self._explain_death(death)
                continue
            history = self._client.history
            last = next((index for index, o in outcomes.items() if o.is_fatal or o.has_thread), None)
            if last is None:
                trials = trials[self._record(trials, outcomes, history) :]
            elif outcomes[last].has_thread:
                self._evict(trials[last][1])
            else:
                yield from self._run(trials[:last])  # Their results were lost with the executor.
                is_wanted = trials[last][1] not in self._blamed
                done = self._record([trials[last]], {0: outcomes[last]}, history) if is_wanted else 1
                trials = [trial for trial in trials[last + done :] if not self._members[trial[1]].is_stopped]
            yield self._take_update()

    def _evict(self, member: int) -> None:
        done = (text for text, members in self._recorded if member in members)
        self.evicted[member] = Checkpoint(self._members[member], self._done[member].union(done))
        self._client.supervisor.replace_executor()

    def _explain_death(self, death: Death) -> None:
        """An executor has died while no kernel was running."""
        require_health(self._client.supervisor)
        if author := Replay(self._client.history).killer():
            self._blame(author)
            return
        self._unexplained_deaths += 1
        if self._unexplained_deaths > _MOST_UNEXPLAINED_DEATHS:
            raise ExecutorError(f"executors on {self._device} keep dying while no kernel runs: {death}")

    def _blame(self, author: Author) -> None:
        job, instance = author.client.jobs[author.member], author.client.instances[author.member]
        repro = repro_command(instance, self._device, author.case)
        finding = Finding(Verdict.crashed, author.message, str(author.case), repro)
        self._client.supervisor.replace_executor()
        if author.client is not self._client:
            self._update.overturned.append((job, instance.name, finding))
            return
        self._blamed.add(author.member)
        member = self._update.states[job] = self._members[author.member]
        member.verdicts.add(finding.verdict)
        member.is_stopped, member.reason = True, "stopped, since it harms the process that it runs in"
        self._update.findings.append((job, finding))
        self._update.others.append((job, finding.case, author.case.repeats, finding.verdict, finding.message))

    def _take_update(self) -> Update:
        update, self._update = self._update, Update()
        return update

    def _verdict(self, member: JobState) -> tuple[Verdict, str]:
        verdict = gravest([Verdict.unsupported, *member.verdicts])
        if verdict is Verdict.unsupported and self._is_derived:
            return Verdict.untested, f"no derived case could run: {member.reason}"
        return verdict, member.reason if member.is_stopped or verdict is Verdict.unsupported else ""

    def _chunks(self) -> Iterator[list[Trial]]:
        chunk: list[Trial] = []
        work = 0
        for case, members in self._cases():
            if self._batch.progress:
                text = str(case)
                members = [member for member in members if text not in self._done[member]]
            if chunk and (len(chunk) + len(members) > SLOTS or work > _CHUNK_WORK[self._kind]):
                yield chunk
                chunk, work = [], 0
                if all(m.is_stopped or index in self.evicted for index, m in enumerate(self._members)):
                    return
            chunk += [(case, member) for member in members]
            work += case.work(self._contract.computation) * case.repeats * len(members)
        yield chunk

    def _cases(self) -> Iterator[tuple[Case, list[int]]]:
        batch, contract = self._batch, self._contract
        everyone = list(range(len(batch.instances)))
        if batch.cases:
            yield from ((case, everyone) for case in batch.cases)
            return
        seen: set[tuple[Any, ...]] = set()
        for problem in batch.problems:
            try:
                pinned = accepted_values(batch.instances[0], contract.parameters, problem.given())
                is_whole = all(size in pinned for size in contract.computation.operation.sizes)
                if (
                    is_whole
                    and batch.work_limit
                    and Case(**pinned).work(contract.computation) > batch.work_limit
                ):
                    raise Unsupported(
                        f"not run: past the host's work limit of {batch.work_limit:,} multiply-adds"
                    )
                if (
                    is_whole
                    and "alpha" not in pinned
                    and not shows_product(contract.computation.epilogue, 2, -1)
                ):
                    raise Unsupported(BLIND)
            except Unsupported as reason:
                self._decline(problem, everyone, str(reason))
                continue
            if (key := tuple(pinned.items())) not in seen:
                seen.add(key)
                if is_whole:
                    yield from (
                        (case, everyone)
                        for case in cases_for_problem(contract, pinned, batch.level, batch.seed)
                    )
                else:
                    yield from self._derived(problem, pinned).items()

    def _derived(self, problem: Problem, pinned: Mapping[str, Any]) -> dict[Case, list[int]]:
        cases: dict[Case, list[int]] = {}
        for member, instance in enumerate(self._batch.instances):
            learnt = []
            if instance.decides_at_run_time:
                learnt = learn_requirements(
                    self._contract, pinned, partial(self._client.supports, member=member)
                )
            derived = Deriver(instance, self._contract, self._device, pinned, learnt).derive(
                self._batch.level, self._batch.seed
            )
            if not derived.cases:
                self._decline(problem, [member], derived.obstacle)
            for case in derived.cases:
                cases.setdefault(case, []).append(member)
        return cases

    def _decline(self, problem: Problem, members: list[int], reason: str) -> None:
        for member in members:
            self._members[member].reason = self._members[member].reason or reason
            self._update.states[self._batch.jobs[member]] = self._members[member]
            self._update.others.append(
                (self._batch.jobs[member], str(problem).replace(" ", ","), 0, Verdict.unsupported, reason)
            )

    def _record(self, trials: list[Trial], outcomes: dict[int, Outcome], history: History) -> int:
        """How many tasks were recorded. The rest must run again, since a neighbour has spoilt them."""
        jobs, current, text = self._batch.jobs, None, ""
        passed: list[int] = []
        for index, (case, member) in enumerate(trials):
            if case is not current:
                current, text, passed = case, str(case), []
                self._update.passed.append((text, case.repeats, passed))
                self._recorded.append((text, []))
            verdict = (
                self._judge(case, member, outcomes[index], history) if index in outcomes else Verdict.passed
            )
            if verdict is None:
                return index
            self._recorded[-1][1].append(member)
            self._members[member].verdicts.add(verdict)
            if index in outcomes:
                self._update.states[jobs[member]] = self._members[member]
            if verdict is Verdict.passed:
                passed.append(jobs[member])
            else:
                launches = 0 if verdict in (Verdict.unsupported, Verdict.load_error) else case.repeats
                self._update.others.append((jobs[member], text, launches, verdict, outcomes[index].detail))
        return len(trials)

    def _conclude(
        self, case: Case, index: int, outcome: Outcome, history: History
    ) -> Conclusion | Author | None:
        """Investigate a failure in an executor that has run nothing else. None means that it was none."""
        instance, replay = self._batch.instances[index], Replay(history)
        name, deriver = name_of(instance), Deriver(instance, self._contract, self._device, {})
        investigation = Investigation(
            self._client, self._contract, index, instance.tile, partial(self._fit, deriver)
        )
        if had_neighbours := replay.names != [name]:
            self._client.supervisor.replace_executor()
        require_health(self._client.supervisor)  # A broken device would fail every step of the investigation.
        conclusion = investigation.conclude(case, outcome, replay.first_case(name))
        if not conclusion or conclusion.is_confirmed or not had_neighbours or self._members[index].reported:
            return conclusion
        if replay.fails([name], name):  # It takes its own earlier cases.
            return investigation.conclude(case, outcome, case) or conclusion
        if self._loads_only_alone(conclusion, history):
            return conclusion
        if outcome.flags and not self._client.is_host:
            return conclusion  # A kernel must be right whatever others have left in a GPU's memory.
        return (outcome.is_fatal and replay.killer()) or replay.spoiler(name, outcome.detail) or conclusion

    def _loads_only_alone(self, conclusion: Conclusion, history: History) -> bool:
        """A process has only so much room for libraries, and running out is no library's fault."""
        return (
            conclusion.verdict is Verdict.load_error
            and not conclusion.is_confirmed
            and len(Replay(history).names) > 1
        )

    def _judge(self, case: Case, index: int, outcome: Outcome, history: History) -> Verdict | None:
        """None if the failure was another instance's doing."""
        member = self._members[index]
        if not outcome.verdict.failed:
            member.reason = member.reason or outcome.detail
            return outcome.verdict
        sign = outcome.verdict + " fatal" * outcome.is_fatal
        if sign not in member.known:
            instance = self._batch.instances[index]
            if (conclusion := self._conclude(case, index, outcome, history)) is None:
                return Verdict.passed
            if isinstance(conclusion, Conclusion) and self._loads_only_alone(conclusion, history):
                if len(self._members) > 1:
                    self._evict(index)
                return None
            if isinstance(conclusion, Author):
                self._blame(conclusion)
                return None
            verdict = conclusion.verdict
            if verdict not in member.reported:
                member.reported.add(verdict)
                repro = repro_command(instance, self._device, conclusion.case)
                finding = Finding(verdict, conclusion.message, str(conclusion.case), repro, conclusion.map)
                self._update.findings.append((self._batch.jobs[index], finding))
            if conclusion.is_confirmed or not outcome.is_fatal:
                member.known[sign] = verdict
        else:
            verdict = member.known[sign]
        member.deaths += outcome.is_fatal
        if verdict is Verdict.load_error:
            member.is_stopped, member.reason = True, ""
        elif verdict is Verdict.hung and sign in member.known:
            member.is_stopped, member.reason = True, "stopped at its first confirmed hang"
        elif outcome.is_fatal and sign in member.known and self._is_derived and not self._client.is_host:
            # Reopening a GPU takes longer than all of an instance's derived cases.
            member.is_stopped, member.reason = True, "stopped at its first confirmed fault"
        elif member.deaths >= CRASH_LIMIT:
            member.is_stopped, member.reason = True, f"stopped after {member.deaths} faults"
        return verdict

    def _fit(self, deriver: Deriver, case: Case) -> Case | None:
        sizes = deriver.fitter(case.padding).fit({name: getattr(case, name) for name in COUNTS})
        return (
            replace(case, **sizes)
            if sizes and shape_of_inputs(self._contract, replace(case, **sizes))
            else None
        )
