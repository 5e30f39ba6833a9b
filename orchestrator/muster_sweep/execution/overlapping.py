"""Launching an instance on two testbeds at once, to see whether its launches share any state."""

from msgspec import Struct

from muster import Context, Unsupported
from muster.launch.launching import Enqueue, Launcher
from muster_sweep.checks.buffers import Testbed, Workspace
from muster_sweep.checks.checker import Checker, Repeat
from muster_sweep.checks.device_checker import DeviceChecker
from muster_sweep.execution.progress import Phase, ProgressPage

#: The launches that a native thread makes in one go, which together must meet the timeout.
_LOOP_LENGTH = 500


class Side(Struct, frozen=True):
    """One of the two launches, with the checker and the slot that take its result."""

    checker: Checker
    slot: int
    testbed: Testbed
    run: Enqueue
    workspace: Workspace | None


def in_two_streams(context: Context, page: ProgressPage, first: Side, second: Side) -> None:
    for _ in range(first.testbed.case.repeats):
        for side in (first, second):
            if side.workspace:
                side.checker.poison_workspace(side.workspace)
        serial = page.begin_launch(Phase.launching)
        context.overlap(first.run, second.run)
        page.enter(Phase.own)
        for side in (first, second):
            side.checker.check(side.slot, serial, Repeat.ignore, side.workspace)


def in_two_threads(
    context: Context, page: ProgressPage, launcher: Launcher, first: Side, second: Side
) -> None:
    """On the host. Python could not start tiny launches closely enough for them to overlap."""

    def loop(side: Side, count: int, serial: int) -> Enqueue:
        if not isinstance(side.checker, DeviceChecker):
            raise Unsupported("calls from native threads need the device checker")
        workspace = {"workspace": side.workspace.window.pointer} if side.workspace else {}
        calls = launcher.native_calls(side.testbed.values | workspace)
        return side.checker.looping(calls, side.workspace, count, side.slot, serial)

    repeats = first.testbed.case.repeats
    for done in range(0, repeats, _LOOP_LENGTH):
        count, serial = min(repeats - done, _LOOP_LENGTH), page.begin_launch(Phase.launching)
        context.overlap(loop(first, count, serial), loop(second, count, serial))
        page.enter(Phase.own)
