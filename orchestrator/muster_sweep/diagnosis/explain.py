"""Rerunning a flagged case on fresh buffers under the NumPy checker, to confirm and describe it."""

import itertools

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from muster_sweep.cases import small_numbers
from muster_sweep.cases.case import EXACT_PROBES, Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.checks import values
from muster_sweep.checks.buffers import Testbed, Workspace
from muster_sweep.checks.checker import Flags
from muster_sweep.checks.numpy_checker import NumpyChecker, Observation
from muster_sweep.checks.reference import Expectation
from muster_sweep.checks.values import Array
from muster_sweep.diagnosis.group_patterns import in_groups
from muster_sweep.diagnosis.large import explain_large, is_large
from muster_sweep.diagnosis.patterns import failure_map, pattern
from muster_sweep.diagnosis.statements import expected_text, statement
from muster_sweep.execution.outcomes import Explanation, coordinate, describe_change, outcome_of, stray_place
from muster_sweep.execution.runner import CASE_ERRORS, Runner, outcome_of_error
from muster_sweep.verdicts import Verdict, gravest

#: Launches that tell a steady failure from a passing one, for a small problem.
_RERUNS = (12, 200)
_RERUN_WORK = 50_000_000
_ON_OTHER_VALUES = {
    "heavy": "large whole numbers",
    "real": "values that use every bit of their dtype",
    "single": "values that use every bit of their dtype",
    "ends": "rare values: integers at the ends of their range, -0, tiny or zero scales, or near ties",
    "range": "values near the ends of their dtype's range",
    "subnormal": "subnormal values",
}
_NON_FINITE = {"nan": "NaN", "inf": "infinite"}
#: By whether both operands have zero points or offsets.
_ZEROS_FIRST = {
    False: "If it rounds to a narrow dtype before it subtracts the zero point, subtract that first.",
    True: "If it factors a constant zero point out of an f32 sum, subtract it first or sum exactly.",
}


class Rerun(Struct):
    """A case's launches under the NumPy checker."""

    testbed: Testbed
    expectation: Expectation
    workspace: Workspace | None = None
    #: The first launch that failed, or else the first.
    shown: Observation | None = None
    launches: int = 0
    failures: int = 0
    #: Where the launches' outputs were not all the same.
    varied: Array | None = None

    @property
    def actual(self) -> Array:
        assert self.shown
        return values.from_bits(self.expectation.dtype, self.shown.bits)


def rerun(
    runner: Runner, member: int, case: Case, contract: DataContract | None = None, output: str = ""
) -> Rerun:
    """As seen from an output, or else from the first that was wrong or that varied."""
    runs = rerun_all(runner, member, case, contract)
    return runs[output] if output else most_telling(runs)


def most_telling(runs: dict[str, Rerun]) -> Rerun:
    wrong = (run for run in runs.values() if run.shown and run.shown.rejected.any())
    varied = (run for run in runs.values() if run.varied is not None)
    return next(itertools.chain(wrong, varied, runs.values()))


def rerun_all(
    runner: Runner, member: int, case: Case, contract: DataContract | None = None
) -> dict[str, Rerun]:
    lane = runner.lane(use_numpy=True)
    checker = lane.checker
    assert isinstance(checker, NumpyChecker)
    testbed = lane.prepare(contract or runner.contract, case)
    runs = {name: Rerun(replace(testbed, focus=name), own) for name, own in checker.expectations.items()}

    def observe() -> None:
        for name, seen in checker.last.items():
            run, failed = runs[name], bool(seen.changes) or seen.flags.count > 0
            if run.shown and (differs := (seen.bits != run.shown.bits) & ~run.expectation.is_free).any():
                run.varied = differs if run.varied is None else run.varied | differs
            if run.shown is None or (failed and not run.failures):
                run.shown = seen
            run.launches += 1
            run.failures += failed

    try:
        workspace = runner.launch(lane, testbed, member, 0, observe)
    finally:
        checker.collect(1)
    runner.settle()
    return {name: replace(run, workspace=workspace) for name, run in runs.items()}


def explain(
    runner: Runner, case: Case, member: int, flags: Flags, seek_cause: bool, blames_empty: bool = True
) -> Explanation | None:
    """None means that the kernel was right, and that its reference had been damaged."""
    if is_large(runner, case):
        return explain_large(runner, case, member, flags)
    runner.page.begin_trial(0)
    affordable = max(_RERUN_WORK // case.work(runner.contract.computation), 2)
    repeats = min(max(case.repeats, _RERUNS[0]), _RERUNS[1], affordable)
    try:
        runs = rerun_all(runner, member, replace(case, repeats=repeats))
        if found := describe(runner, member, run := most_telling(runs), seek_cause, blames_empty):
            return found
        flagged = run.testbed.focused(flags.wrong or 0)[0].output_name
        return _unrepeated(runs[flagged], flags, runner.instances[member].tile)
    except CASE_ERRORS as error:
        verdict = gravest([outcome_of_error(error).verdict, Verdict.nondeterministic])
        return Explanation(verdict, f"it failed a check, and then on a rerun: {error}")


def describe(
    runner: Runner, member: int, run: Rerun, seek_cause: bool, blames_empty: bool = True
) -> Explanation | None:
    """What went wrong in a rerun, if anything did."""
    seen, testbed, instance = run.shown, run.testbed, runner.instances[member]
    assert seen

    def at(mask: Array, verdict: Verdict, fact: str, cause: str = "") -> Explanation:
        where = failure_map(mask, instance.tile, str(testbed.case))
        words = in_groups(mask, testbed, instance.tile, blames_empty) or pattern(mask, instance.tile)
        return Explanation(verdict, fact, words, cause, where)

    if seen.changes:
        changes = {c: describe_change(testbed, run.workspace, *c) for c in seen.changes.items()}
        worst = max(changes, key=lambda change: changes[change][0].gravity)
        if not (stray := stray_place(testbed, *worst)):
            return Explanation(*changes[worst])
        where = failure_map(seen.rejected, instance.tile, str(testbed.case))
        return Explanation(*changes[worst], map=replace(where, stray=stray))
    varies = run.varied is not None and instance.deterministic
    if not run.failures:
        if run.varied is None or not varies:
            return None
        place = coordinate(testbed, testbed.output_name, *np.argwhere(run.varied)[0][:3])
        fact = f"{place} differs between launches on the same inputs, though within its bound"
        advice = "If the order of its sums is meant to vary, declare `deterministic: false`."
        return at(run.varied, Verdict.nondeterministic, fact, advice)
    fact = _first_bad(run, seen.rejected)
    if run.failures < run.launches:
        cause = f"{run.failures} of {run.launches} launches on the same inputs were wrong."
        return at(seen.rejected, Verdict.nondeterministic, fact, cause)
    if varies:
        return at(
            seen.rejected, Verdict.nondeterministic, fact, "The result also differs from launch to launch."
        )
    left, cause = _left_unwritten(runner, member, run)
    if left.any():
        index = tuple(np.argwhere(left)[0])
        place = coordinate(testbed, testbed.output_name, *index[:3])
        fact = f"{place} was never written; expected {expected_text(run.expectation, index)}"
        return at(left, Verdict.unwritten, fact)
    return at(
        seen.rejected, Verdict.wrong, fact, cause or (_cause(runner, member, run) if seek_cause else "")
    )


def _stated(run: Rerun, index: tuple[int, ...], actual: float) -> str:
    element = coordinate(run.testbed, run.testbed.output_name, *index[:3])
    return statement(element, actual, run.expectation, index)


def _first_bad(run: Rerun, bad: Array) -> str:
    index = tuple(np.argwhere(bad)[0])
    return _stated(run, index, float(run.actual[index]))


def _unrepeated(run: Rerun, flags: Flags, tile: tuple[int, ...] | None) -> Explanation | None:
    """A failure that does not recur is still reported, unless the definition accepts what was seen."""
    out = run.testbed.output
    cause = f"It did not recur in {run.launches} more launches."
    if flags.wrong is not None and not flags.changed:
        mask = values.positions(out) == run.testbed.focused(flags.wrong)[1]
        index = tuple(np.argwhere(mask)[0])
        actual = values.from_bits(out.dtype, np.array([flags.actual], values.unsigned(out.dtype)))
        if run.expectation.rejects(actual)[index]:
            fact, where = (
                _stated(run, index, float(actual[0])),
                failure_map(mask, tile, str(run.testbed.case)),
            )
            return Explanation(Verdict.nondeterministic, fact, cause=cause, map=where, recurs=False)
        if flags.differs is None:
            return None
    first = outcome_of(run.testbed, run.workspace, flags)
    return Explanation(
        first.verdict if flags.changed else Verdict.nondeterministic, first.detail, cause=cause, recurs=False
    )


def _left_unwritten(runner: Runner, member: int, run: Rerun) -> tuple[Array, str]:
    """The elements that keep whatever the output held, or else a cause if that is why they are wrong."""
    seen, contract, case = run.shown, run.testbed.contract, run.testbed.case
    assert seen
    nothing = np.zeros_like(seen.untouched)
    name = run.testbed.output_name

    def again(poison: str) -> Rerun:
        return rerun(runner, member, replace(case, poison=poison, repeats=1), output=name)

    if contract.alias and name == "out":
        return (seen.untouched if (seen.untouched == seen.rejected).all() else nothing), ""
    if run.testbed.output_name in contract.zeroed:
        return nothing, "The bad elements are still zero." if (seen.untouched == seen.rejected).all() else ""
    # NaN or a huge number swallows what is added to it, so ask again with a small one.
    mild, large = again("mild"), again("large")
    assert mild.shown and large.shown
    left = seen.untouched & _keeps_poison(mild) & _keeps_poison(large)
    if left.any() and left.sum() >= (seen.untouched & ~left).sum():
        return left, ""
    # Between those two only the output's poison differs. Rounding may differ too, if sums are not ordered.
    with np.errstate(invalid="ignore"):
        apart = abs(mild.actual - large.actual) > mild.expectation.high - mild.expectation.low
    if (apart & ~left).any():
        return (
            nothing,
            f"The result depends on what `{name}` held; if it must be cleared, declare `zeroed: [{name}]`.",
        )
    others = large if case.poison == "nan" else again("nan")
    assert others.shown
    if (
        runner.instances[member].deterministic
        and ((others.shown.bits != seen.bits) & ~run.expectation.is_free).any()
    ):
        places = ["the workspace"] * bool(run.workspace) + ["memory outside an input"]
        places += ["a part of a buffer that `prepare` does not fill"] * bool(contract.buffers)
        places += ["rows that belong to no group"] * bool(contract.computation.groups)
        cause = f"The result depends on what lies in {', or in '.join(places)}."
        return nothing, _padding_at_fault(runner, member, case) or cause
    return nothing, ""


def _padding_at_fault(runner: Runner, member: int, case: Case) -> str:
    """Advice, if the case passes once the padding of some packed inputs holds zeros."""
    computation = runner.contract.computation
    packed = [tensor.name for tensor in computation.inputs if tensor.packing and not tensor.is_zero_padded]
    for names in [[name] for name in packed] + [packed] * (len(packed) > 1):
        tensors = tuple(
            replace(t, is_zero_padded=True) if t.name in names else t for t in computation.tensors
        )
        contract = replace(runner.contract, computation=replace(computation, tensors=tensors))
        if not rerun(runner, member, replace(case, repeats=1), contract).failures:
            listed = ", ".join(tensor.name for tensor in tensors if tensor.is_zero_padded)
            return (
                f"The result depends on the padding of {' and '.join(names)}. "
                f"If its callers fill that with zeros, declare `zero_padded: [{listed}]`."
            )
    return ""


def _keeps_poison(run: Rerun) -> Array:
    assert run.shown
    return np.asarray(run.shown.bits == run.testbed.output.constant)


def _cause(runner: Runner, member: int, run: Rerun) -> str:
    testbed = run.testbed
    kind, _, factor = testbed.case.probe.removeprefix("periodic-").partition("_")
    if kind in _NON_FINITE:
        if not _is_exact(runner, member, testbed.case):
            return ""
        assert run.shown
        is_lost = bool(np.isnan(run.expectation.high[run.shown.rejected]).all())
        until = f"The same problem is right until some values of {factor} are {_NON_FINITE[kind]}."
        computation = testbed.contract.computation
        if computation.statistics or not computation.reduction.adds:  # Its wrong element may be no sum.
            return until
        effect = "It loses them." if is_lost else "They spoil elements whose sums do not hold them."
        return f"{until} {effect}"
    if kind == "masked" and _is_exact(runner, member, testbed.case):
        name = next(name for name, fill in testbed.inputs.fills.items() if fill and fill.non_finite)
        return f"The same problem is right until some values of {name} are infinite, as masked ones are."
    if (unread := testbed.contract.computation.unread(testbed.case.beta)) and np.isnan(run.actual).any():
        return f"At beta = 0, {unread[0]} must have no effect, even if it is NaN."
    if (
        kind in _ON_OTHER_VALUES
        and testbed.contract.computation.reduction.adds
        and _is_exact(runner, member, testbed.case)
    ):
        return f"The same problem is right on small whole numbers, and wrong on {_ON_OTHER_VALUES[kind]}."
    if testbed.case.probe in EXACT_PROBES and small_numbers.subtracts_zero_first(testbed.contract):
        return _ZEROS_FIRST[small_numbers.multiplies_constant_zero(testbed.contract)]
    return ""


def _is_exact(runner: Runner, member: int, case: Case) -> bool:
    """Whether the instance passes the exact probe for the same problem."""
    exact = replace(case, probe="periodic" if case.is_periodic else "exact", part=0, repeats=1)
    if case.probe != exact.probe:  # Its scalars may have been chosen to be inexact.
        exact = replace(exact, alpha=1, beta=1)
    inputs = shape_of_inputs(runner.contract, exact)
    assert inputs
    try:
        return not any(rerun(runner, member, replace(exact, part=p)).failures for p in range(inputs.parts))
    except CASE_ERRORS:
        return False
