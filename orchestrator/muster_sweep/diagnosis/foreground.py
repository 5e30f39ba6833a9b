"""Running one case in this very process, where a debugger or a sanitizer can watch it."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from muster import DeviceFault, Instance
from muster.errors import MusterError, unknown
from muster.launch.binding import accepted_values
from muster_sweep.cases.case import Case
from muster_sweep.checks import values
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.checker import SLOTS
from muster_sweep.checks.reference import expect_all, input_values
from muster_sweep.diagnosis import races
from muster_sweep.diagnosis.explain import describe, explain, most_telling, rerun_all
from muster_sweep.diagnosis.large import is_large
from muster_sweep.execution.outcomes import Explanation
from muster_sweep.execution.progress import ProgressPage
from muster_sweep.execution.runner import (
    CASE_ERRORS,
    CONCURRENT_MODES,
    ExecutorSpec,
    Runner,
    outcome_of_error,
)
from muster_sweep.verdicts import Verdict


def run_in_foreground(instance: Instance, spec: ExecutorSpec, case: Case, save: Path | None) -> Explanation:
    if case.fenced not in (buffers := ("all", "none", *instance.signature.pointers)):
        raise MusterError(unknown("fenced", case.fenced, buffers))
    runner = Runner(spec, ProgressPage())
    runner.load([instance])
    try:
        given = {name: value for name, value in case.problem().items() if value != 1}
        if case.group_sizes:
            given |= {"m": case.m, "batch": case.batch, "group_sizes": case.group_sizes}
        held = accepted_values(instance, runner.contract.parameters, given)
        case = replace(case, alpha=held.get("alpha", case.alpha), beta=held.get("beta", case.beta))
        if save:  # Before the launch, which may not return.
            _save(save, runner.lane(use_numpy=True).allocator.allocate(runner.contract, case))
        if case.surroundings != "quiet":
            return _in_surroundings(runner, case)
        if spec.checker or case.mode in CONCURRENT_MODES:
            outcome = runner.run([(case, 0)]).get(0)
            if not outcome and is_large(runner, case) and not save:
                return Explanation(Verdict.passed, "")
            if outcome and not (outcome.flags and case.mode not in CONCURRENT_MODES):
                return Explanation(outcome.verdict, outcome.detail)
            if outcome and outcome.flags and (found := explain(runner, case, 0, outcome.flags, True)):
                return found
        run = most_telling(runs := rerun_all(runner, 0, case))
        if save:
            _save(save, run.testbed, **{name: values.joined(own.actual) for name, own in runs.items()})
        if run.testbed.has_results and not any(own.expectation.judges_anything for own in runs.values()):
            return Explanation(Verdict.unsupported, "no element can be judged")
        return describe(runner, 0, run, seek_cause=True) or Explanation(Verdict.passed, "")
    except CASE_ERRORS as error:
        return Explanation(outcome_of_error(error).verdict, str(error))
    except DeviceFault as fault:
        return Explanation(Verdict.crashed, str(fault))


def _in_surroundings(runner: Runner, case: Case) -> Explanation:
    parts = (min(case.repeats - done, SLOTS) for done in range(0, case.repeats, SLOTS))
    rates = [races.count_failures(runner, replace(case, repeats=part), 0) for part in parts]
    if not (outcome := next(filter(None, (rate.outcome for rate in rates)), None)):
        return Explanation(Verdict.passed, "")
    if not outcome.flags:
        return Explanation(outcome.verdict, outcome.detail)
    count = f"{sum(rate.failures for rate in rates)} of {case.repeats} launches failed."
    return Explanation(races.verdict_of(outcome, case.surroundings), outcome.detail, cause=count)


def _save(path: Path, testbed: Testbed, **more: Any) -> None:
    """Save each operand by value, as (batch or partition, row, column), with the problem and bounds."""
    arrays: dict[str, Any] = input_values(testbed)
    for name, expectation in expect_all(testbed).items():
        bounds = {"expected": expectation.value, "low": expectation.low, "high": expectation.high}
        suffix = "" if name == "out" else f"_{name}"
        arrays |= {key + suffix: values.joined(array) for key, array in bounds.items()}
    for table in testbed.contract.computation.tables:
        arrays[table.name] = np.frombuffer(testbed.buffers[table.name].data, np.int32)
    strides = {name: value for name, value in testbed.values.items() if name.startswith(("ld_", "stride_"))}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, **arrays, **testbed.case.problem(), **strides, **more)
