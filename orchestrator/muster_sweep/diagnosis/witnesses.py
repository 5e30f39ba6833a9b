"""Rerunning a failed case in an executor, to judge the same data by a weaker bound."""

from msgspec import Struct
from msgspec.structs import replace

from muster_sweep.cases.bounds import Bound, bound_of
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.checks.buffers import Testbed
from muster_sweep.execution.runner import CASE_ERRORS, Runner

#: At a long k the bound on a narrow sum allows anything. Only an error below this share of Σ|a||b| is
#: evidence of such a sum.
_MOST_TELLING = 1 / 8


class Question(Struct, frozen=True):
    """Whether the results on one contract's data lie within another's bound."""

    data: DataContract
    #: Its ranges decide what may overflow or underflow. A weaker contract's own could excuse a fault.
    ranges: DataContract
    weaker: DataContract
    #: Whether a yes would be taken as evidence for the weaker contract.
    is_evidence: bool = True


def fits(runner: Runner, case: Case, member: int, question: Question) -> bool:
    runner.page.begin_trial(0)
    lane = runner.lane(contract=question.data)
    try:
        testbed = lane.allocator.allocate(question.data, replace(case, repeats=1, mode="plain"))
        testbed = replace(testbed, bound=_bound(testbed, question))
        lane.checker.prepare(testbed)
        runner.launch(lane, testbed, member, 0)
    except CASE_ERRORS:
        return False
    finally:
        flags = lane.checker.collect(1).get(0)
        runner.settle()
    return not flags or not (flags.count or flags.changed)


def _bound(testbed: Testbed, question: Question) -> Bound:
    case, inputs, numerics = testbed.case, testbed.inputs, question.weaker.numerics

    def bound(contract: DataContract) -> Bound:
        """With `toward_zero` the error of `sum_dtype` would double, and stand in for a wider key."""
        own = replace(contract.numerics, flush=numerics.flush, rounding=question.data.numerics.rounding)
        return bound_of(replace(contract, numerics=own), case, inputs)

    weaker, ranges = bound(question.weaker), bound(question.ranges)
    if case.probe.startswith("subnormal") and (numerics.flush or question.ranges.numerics.operand_dtype):
        weaker = replace(weaker, relative=1.0, d_relative=1.0)  # An input may be lost, but not grow.
    elif question.is_evidence:
        relative, d_relative = (min(error, _MOST_TELLING) for error in (weaker.relative, weaker.d_relative))
        weaker = replace(weaker, relative=relative, d_relative=d_relative)
    return replace(
        weaker,
        **{name: getattr(ranges, name) for name in ("floor", "tiny", "sum_max", "finished_max", "value_max")},
        may_truncate=numerics.rounding == "toward_zero",
        keeps_non_finite=testbed.bound.keeps_non_finite,
    )


def overflows(runner: Runner, case: Case, member: int, data: DataContract) -> bool:
    """Whether some result that must be finite is not."""
    import numpy as np

    from muster_sweep.diagnosis.explain import rerun

    runner.page.begin_trial(0)
    try:
        run = rerun(runner, member, replace(case, repeats=1), data)
    except CASE_ERRORS:
        return False
    assert run.shown
    return not np.isfinite(run.actual[run.shown.rejected]).all()


def rounds_away(runner: Runner, case: Case, member: int, question: Question) -> bool:
    """Whether an output that lies outside the bound has a number that truncation could not have given."""
    import numpy as np

    from muster_sweep.checks.reference import expect, greatest_magnitudes
    from muster_sweep.diagnosis.explain import rerun_all

    runner.page.begin_trial(0)
    try:
        runs = rerun_all(runner, member, replace(case, repeats=1, mode="plain"), question.data)
    except CASE_ERRORS:
        return False
    for output in question.data.computation.outputs:
        run = runs[output.name]
        testbed = replace(run.testbed, bound=_bound(run.testbed, question))
        is_beyond = np.isfinite(run.actual) & (abs(run.actual) > greatest_magnitudes(testbed, output))
        if is_beyond.any() and expect(testbed).rejects(run.actual).any():
            return True
    return False


def holds_sums(runner: Runner, case: Case, _member: int, question: Question) -> bool:
    """Whether the weaker `sum_dtype` has the bits for each of an exact case's sums, with or without a d."""
    import numpy as np

    from muster_sweep.checks.reference import input_values
    from muster_sweep.checks.statistics import lowest_bit
    from muster_sweep.checks.sums import sums_of
    from muster_sweep.checks.values import generate_period

    computation, dtype = question.data.computation, question.weaker.numerics.sum_dtype
    if not dtype or computation.acc.parts == 2:
        return False
    try:
        testbed = runner.lane(use_numpy=True).allocator.allocate(question.data, case)
    except CASE_ERRORS:
        return False
    inputs = input_values(testbed, generate_period)
    terms = [sums_of(testbed, inputs)[0]]
    terms += [inputs[d.name] for d in computation.epilogue_inputs if d.name in inputs]
    unit = min(lowest_bit(term).min(initial=np.inf) for term in terms)
    return bool(sum(abs(term).max(initial=0) for term in terms) <= unit * dtype.number.exact_limit)
