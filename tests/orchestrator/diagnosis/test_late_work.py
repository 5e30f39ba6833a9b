"""A stray write by a library that takes a stream, with the device's answers given."""

from types import SimpleNamespace

import pytest

import muster
from muster_sweep import Verdict
from muster_sweep.batches import check
from muster_sweep.batches.records import Batch
from muster_sweep.cases.case import Case
from muster_sweep.checks.checker import Flags
from muster_sweep.diagnosis.conclusion import Conclusion
from muster_sweep.diagnosis.investigate import Investigation
from muster_sweep.diagnosis.races import Rate
from muster_sweep.execution.outcomes import PASSED, Outcome

STEP = {"library": "./none.so", "symbol": "run", "args": ["ptr a", "ptr b", "ptr out", "ptr stream"]}
TYPES = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}


@pytest.mark.parametrize("verdict", [Verdict.out_of_bounds, Verdict.input_modified])
@pytest.mark.parametrize("is_right_when_idle", [True, False])
def test_it_is_a_stream_fault_only_if_an_idle_device_ends_it(monkeypatch, verdict, is_right_when_idle):
    stray, case = Outcome(verdict, "it wrote there", Flags(changed=(0, 0))), Case(8, 8, 8)

    def count_failures(_, own, member):
        is_right = own.surroundings == "idle" and is_right_when_idle
        return Rate(0, own.repeats) if is_right else Rate(own.repeats, own.repeats, stray)

    client = SimpleNamespace(
        instances=[muster.define(name="library", op="gemm", target="sm_90", launch=[STEP], **TYPES)],
        device=SimpleNamespace(target="sm_90", sm_count=132),
        call=count_failures,
        one=lambda *_: PASSED,
    )
    monkeypatch.setattr(Investigation, "_conclude", lambda *_: Conclusion(verdict, stray.detail, case))
    found = Investigation(client, 0).conclude(case, stray, case)
    assert found.verdict is (Verdict.nondeterministic if is_right_when_idle else verdict)
    assert ("wrong stream" in found.message) == is_right_when_idle


@pytest.mark.parametrize("verdict", [Verdict.out_of_bounds, Verdict.input_modified])
@pytest.mark.parametrize(
    ("earlier", "recurs", "is_stream_fault"),
    [("late", False, True), ("late", True, False), ("scheduler", False, False)],
)
def test_one_that_does_not_recur_is_part_of_a_known_stream_fault(
    monkeypatch, verdict, earlier, recurs, is_stream_fault
):
    race, later = Case(1, 1, 9, surroundings=earlier), Case(128, 16, 1024)
    outcomes = [Outcome(Verdict.unwritten, "garbled"), Outcome(verdict, "it wrote there")]
    conclusions = {
        race: Conclusion(Verdict.nondeterministic, "garbled", race),
        later: Conclusion(verdict, "it wrote there", later, is_confirmed=recurs),
    }
    client = SimpleNamespace(device=None, history=(), run=lambda _: dict(enumerate(outcomes)))
    monkeypatch.setattr(check, "Client", lambda *_: client)
    monkeypatch.setattr(check, "Trials", lambda *_: SimpleNamespace(chunks=lambda: [[(race, 0), (later, 0)]]))
    monkeypatch.setattr(check, "confirm", lambda _, trial, *__, **___: conclusions[trial[0]])
    monkeypatch.setattr(check, "repro_command", lambda *_: "")
    instance = muster.define(name="library", op="gemm", target="sm_90", launch=[STEP], **TYPES)
    batch = Batch((0,), (instance,), (muster.Problem(),), "default", 0, None)
    updates = list(check.BatchCheck(batch, SimpleNamespace(watcher=None)).updates())
    found = {finding.verdict for update in updates for _, finding in update.findings}
    assert found == ({Verdict.nondeterministic} if is_stream_fault else {Verdict.nondeterministic, verdict})
    assert updates[-1].finished == [(0, Verdict.nondeterministic if is_stream_fault else verdict, "")]
