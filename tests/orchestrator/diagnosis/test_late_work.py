"""A stray write by a library that takes a stream, with the device's answers given."""

from types import SimpleNamespace

import pytest

import muster
from muster_sweep import Verdict
from muster_sweep.cases.case import Case
from muster_sweep.checks.checker import Flags
from muster_sweep.diagnosis.conclusion import Conclusion
from muster_sweep.diagnosis.investigate import Investigation
from muster_sweep.diagnosis.races import Rate
from muster_sweep.execution.outcomes import PASSED, Outcome

STEP = {"library": "./none.so", "symbol": "run", "args": ["ptr a", "ptr b", "ptr out", "ptr stream"]}
TYPES = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
CASE = Case(8, 8, 8)


def concluded(monkeypatch, verdict, fails, case=CASE):
    stray = Outcome(verdict, "it wrote there", Flags(changed=(0, 0)))

    def count_failures(_, own, member):
        return Rate(own.repeats, own.repeats, stray) if fails(own) else Rate(0, own.repeats)

    client = SimpleNamespace(
        instances=[muster.define(name="library", op="gemm", target="sm_90", launch=[STEP], **TYPES)],
        device=SimpleNamespace(target="sm_90", sm_count=132, memory=80 << 30),
        call=count_failures,
        one=lambda *_: PASSED,
    )
    monkeypatch.setattr(Investigation, "_conclude", lambda *_: Conclusion(verdict, stray.detail, case))
    return Investigation(client, 0).conclude(case, stray, case)


@pytest.mark.parametrize("verdict", [Verdict.out_of_bounds, Verdict.input_modified])
@pytest.mark.parametrize("is_right_when_idle", [True, False])
def test_it_is_a_stream_fault_only_if_an_idle_device_ends_it(monkeypatch, verdict, is_right_when_idle):
    found = concluded(monkeypatch, verdict, lambda own: own.surroundings != "idle" or not is_right_when_idle)
    assert found.verdict is (Verdict.nondeterministic if is_right_when_idle else verdict)
    assert ("wrong stream" in found.message) == is_right_when_idle


@pytest.mark.parametrize("surroundings", ["quiet", "scheduler"])
def test_it_may_be_the_work_of_another_problem(monkeypatch, surroundings):
    case = Case(8, 8, 8, surroundings=surroundings)
    found = concluded(
        monkeypatch, Verdict.out_of_bounds, lambda own: own.surroundings == "late" and own.m != 8, case
    )
    assert (found.verdict, found.case.surroundings) == (Verdict.nondeterministic, "late")
    assert found.case.m != 8
    assert "wrong stream" in found.message


def test_it_stays_a_stray_write_if_no_work_leaves_its_stream(monkeypatch):
    assert concluded(monkeypatch, Verdict.out_of_bounds, lambda _: False).verdict is Verdict.out_of_bounds
