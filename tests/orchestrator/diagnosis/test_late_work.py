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
