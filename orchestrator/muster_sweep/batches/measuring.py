"""Measuring the precision of an instance whose only failures are wrong values."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec.structs import replace

from muster import Instance
from muster_sweep.batches.records import Batch
from muster_sweep.batches.trials import Trials
from muster_sweep.cases.case import Case
from muster_sweep.diagnosis.measure import SHORT_K, Inconclusive, Measurement
from muster_sweep.execution.client import Client
from muster_sweep.execution.supervisor import Death
from muster_sweep.verdicts import Declaration, Verdict


class Measurer:
    """It outlives a batch, so that an instance which fails several of a suite's tuples is measured once."""

    def __init__(self) -> None:
        self._found: dict[object, Declaration | None] = {}

    def measure(
        self, batch: Batch, client: Client, member: int, failed: Collection[Case]
    ) -> Declaration | None:
        """`failed` holds the cases that the job has got wrong in this process."""
        job, instance = batch.jobs[member], batch.instances[member]
        problems = tuple(problem for own in batch.problem_sets[job] for problem in own)
        whole = replace(batch, jobs=(job,), problems=problems, checkpoints={})
        key = instance.pack, instance.name, client.device, problems
        has_short_heavy = batch.level != "quick" and any((p.k or 1) <= SHORT_K for p in problems)

        def sweep(candidate: Instance) -> Iterator[Case]:
            return _wrong_cases(replace(whole, instances=(candidate,)), client)

        with suppress(Inconclusive, Death):
            if key in self._found:
                return self._found[key]
            if failed and not Measurement(client, member, failed, has_short_heavy).is_promising():
                return None
            self._found[key] = None
            if job in batch.checkpoints or problems != batch.problems:
                failed = list(sweep(instance))
            if failed:
                self._found[key] = Measurement(client, member, failed, has_short_heavy).declaration(sweep)
        return self._found.get(key)


def _wrong_cases(batch: Batch, parent: Client) -> Iterator[Case]:
    """Run the cases of a batch's one instance. Raises Inconclusive if it fails otherwise, or none runs."""
    client = Client(parent.supervisor, batch.instances, batch.jobs, batch.timeout)
    has_run = False
    for trials in Trials(batch, client.device, lambda *_: None, client).chunks():
        outcomes = client.run(trials) if trials else {}
        for index, (case, _) in enumerate(trials):
            outcome = outcomes.get(index)
            has_run |= not outcome or outcome.verdict is not Verdict.unsupported
            # A wrong value that happens to be the one that the output held is first seen as `unwritten`.
            if outcome and outcome.verdict in (Verdict.wrong, Verdict.unwritten):
                yield case
            elif outcome and outcome.verdict.failed:
                raise Inconclusive
    if not has_run:
        raise Inconclusive
