"""Running one case in this very process, where a debugger or a sanitizer can watch it."""

from pathlib import Path
from typing import Any

import numpy as np

from muster import DeviceFault, Instance
from muster.binding import tellable
from muster_sweep.cases.case import Case
from muster_sweep.checks import values
from muster_sweep.checks.reference import expect
from muster_sweep.checks.scene import Scene
from muster_sweep.execution.explain import describe, explain, rerun
from muster_sweep.execution.outcomes import Explanation
from muster_sweep.execution.progress import Progress
from muster_sweep.execution.runner import CASE_ERRORS, Runner, Site, outcome_of_error
from muster_sweep.verdicts import Verdict


def run_in_foreground(instance: Instance, site: Site, case: Case, save: Path | None) -> Explanation:
    runner = Runner(site, Progress())
    runner.load([instance])
    try:
        tellable(instance, runner.contract.told, {k: v for k, v in case.problem().items() if v != 1})
        if save:  # Before the launch, which may not return.
            _save(save, runner.bench(use_numpy=True).stage.set(runner.contract, case))
        if site.checker or case.mode == "streams":
            outcome = runner.run([(case, (0,))]).get(0)
            if outcome and not (outcome.flags and case.mode != "streams"):
                return Explanation(outcome.verdict, outcome.detail)
            if outcome and outcome.flags and (found := explain(runner, 0, case, outcome.flags, True)):
                return found
        run = rerun(runner, 0, case)
        if save:
            _save(save, run.scene, out=values.joined(run.actual))
        if np.isnan(run.expectation.low).all():
            return Explanation(Verdict.unsupported, "no element can be judged")
        return describe(runner, 0, run, seek_cause=True) or Explanation(Verdict.passed, "")
    except CASE_ERRORS as error:
        return Explanation(outcome_of_error(error).verdict, str(error))
    except DeviceFault as fault:
        return Explanation(Verdict.crashed, str(fault))


def _save(path: Path, scene: Scene, **more: Any) -> None:
    """Save each operand by value, as (batch or partition, row, column), with the problem and bounds."""
    expectation = expect(scene)
    arrays: dict[str, Any] = {
        name: values.joined(values.generate(b))
        for name, b in scene.buffers.items()
        if b.fill and name != "out"
    }
    bounds = {"expected": expectation.value, "low": expectation.low, "high": expectation.high}
    arrays |= {name: values.joined(array) for name, array in bounds.items()}
    strides = {name: value for name, value in scene.values.items() if name.startswith(("ld_", "stride_"))}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, **arrays, **scene.case.problem(), **strides, **more)
