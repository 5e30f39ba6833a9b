"""Confirming and describing the failure of a case that is too large for the NumPy checker."""

import numpy as np

from muster_sweep.cases.case import Case
from muster_sweep.cases.periods import core_of
from muster_sweep.checks import device_checker, values
from muster_sweep.checks.checker import Flags
from muster_sweep.checks.reference import expect_periods
from muster_sweep.diagnosis.statements import expected_text, statement
from muster_sweep.execution.outcomes import Explanation, Outcome, coordinate
from muster_sweep.execution.runner import Runner
from muster_sweep.verdicts import Verdict

#: Elements of the factors and the output.
_MOST_FOR_NUMPY = 1 << 22


def is_large(runner: Runner, case: Case) -> bool:
    computation = runner.contract.computation
    has_device_checker = bool(runner.spec.checker) and device_checker.handles(computation)
    return (
        has_device_checker
        and case.footprint(computation) > _MOST_FOR_NUMPY
        and bool(core_of(computation, case))
    )


def explain_large(runner: Runner, case: Case, member: int, flags: Flags) -> Explanation:
    """It is run once more, and described from what the device checker flags."""
    again = runner.run([(case, member)]).get(0)
    if not again or not again.verdict.failed:
        fact = _stated(runner, case, flags)
        return Explanation(Verdict.nondeterministic, fact, cause="It did not recur on a rerun.", recurs=False)
    if not again.flags or again.flags.wrong is None or again.flags.changed:
        return Explanation(again.verdict, again.detail)
    return _described(runner, case, member, again, is_steady=again.flags == flags)


def _described(runner: Runner, case: Case, member: int, outcome: Outcome, is_steady: bool) -> Explanation:
    assert outcome.flags
    numbers = case.elements(runner.contract.computation.operation.output) * case.repeats
    numbers *= runner.contract.computation.output.dtype.parts
    pattern = f"{outcome.flags.count:,} of {numbers:,} values are wrong, and that is the first"
    fact = _stated(runner, case, outcome.flags, outcome.verdict is Verdict.unwritten)
    if is_steady or not runner.instances[member].deterministic:
        return Explanation(outcome.verdict, fact, pattern)
    return Explanation(
        Verdict.nondeterministic, fact, pattern, "The result also differs from launch to launch."
    )


def _stated(runner: Runner, case: Case, flags: Flags, is_unwritten: bool = False) -> str:
    testbed = runner.lane().allocator.allocate(runner.contract, case)
    out, position = testbed.output, flags.unwritten if is_unwritten else flags.wrong
    if position is None or not (element := out.element_at(position)):
        return "it failed a check"
    assert out.period
    part = (position - out.lead) % out.dtype.parts
    index = (*(at % period for at, period in zip(element, out.period, strict=True)), part)
    expectation, name = (
        expect_periods(testbed)[testbed.output_name],
        coordinate(testbed, testbed.output_name, *element),
    )
    if is_unwritten:
        return f"{name} was never written; expected {expected_text(expectation, index)}"
    (actual,) = values.from_bits(out.dtype, np.array([flags.actual], values.unsigned(out.dtype)))
    return statement(name, float(actual), expectation, index)
