"""The health check: a small product that the host computes, and that the device's checker must agree with."""

import struct
from contextlib import nullcontext
from functools import cache
from typing import Any

import muster
from muster import MusterError
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.checks.checker import Repeat
from muster_sweep.execution.progress import Phase
from muster_sweep.execution.runner import Runner
from muster_sweep.execution.supervisor import START_UP_SECONDS, Death, ExecutorError, Supervisor

_SIZE = 8
_MATRIX = struct.Struct(f"<{_SIZE * _SIZE}f")


class Unhealthy(MusterError):
    """A device fails with no kernel of the user's on it."""


@cache
def _contract() -> DataContract:
    types: dict[str, Any] = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
    step = {"module": "none", "symbol": "none", "args": ["ptr a", "ptr b", "ptr out"]}
    return data_contract(muster.define(name="health", op="gemm", target="host", launch=[step], **types))


def _examine(runner: Runner, contract: DataContract) -> str:
    """What is wrong with the device, if anything. This runs in an executor."""
    runner.page.begin_trial(0)
    runner.page.enter(Phase.loading)  # So that a device that has stopped is timed out.
    lane, context = runner.lane(contract=contract), runner.context
    serial = runner.page.begin_launch(Phase.warming)
    testbed = lane.prepare(contract, Case(_SIZE, _SIZE, _SIZE))
    a, b = (_MATRIX.unpack(context.read(testbed.values[name], _MATRIX.size)) for name in "ab")
    lines = range(0, _SIZE * _SIZE, _SIZE)
    product = [sum(a[i + k] * b[j + k] for k in range(_SIZE)) for i in lines for j in lines]
    for slot, error in enumerate((0, 1)):
        context.write(testbed.values["out"], _MATRIX.pack(*product[:-1], product[-1] + error))
        lane.checker.check(slot, serial, Repeat.ignore, None)
    flagged = list(lane.checker.collect(2))
    runner.page.enter(Phase.own)
    runner.page.settle()
    return "" if flagged == [1] else "it miscomputes a small product"


def require_health(supervisor: Supervisor) -> None:
    """Raises Unhealthy. A kernel's host code may have spoilt the executor, so a new one has the last word."""
    for _ in range(2):
        try:
            with supervisor.watcher.ignoring() if supervisor.watcher else nullcontext():
                fault = supervisor.request("call", _examine, _contract(), seconds=lambda _: START_UP_SECONDS)
        except (Death, ExecutorError) as error:
            fault = str(error)
        if not fault:
            return
        supervisor.replace_executor()
    raise Unhealthy(fault)
