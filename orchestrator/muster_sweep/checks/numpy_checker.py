"""The NumPy checker. It needs only copies to and from a device, and defines what the device checker does."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from msgspec import Struct

from muster import Context
from muster_sweep.checks import values
from muster_sweep.checks.buffers import WORKSPACE_CANARY, Testbed, Workspace
from muster_sweep.checks.checker import CLEAN, Flags, Repeat
from muster_sweep.checks.memory import Window
from muster_sweep.checks.reference import Expectation, expect
from muster_sweep.checks.values import Array

T = TypeVar("T", int, tuple[int, int])


class Observation(Struct, frozen=True):
    """All that one launch did. The arrays are shaped like the expectation's."""

    flags: Flags
    bits: Array
    rejected: Array
    untouched: Array
    #: The first changed half-byte of each buffer that has one, by its place in `Testbed.guarded`.
    changes: dict[int, int]


class NumpyChecker:
    def __init__(self, context: Context, publish: Callable[[int], None]) -> None:
        self._context = context
        self._publish = publish
        self._slots: dict[int, Flags] = {}
        self.expectation: Expectation
        self.last: Observation

    def prepare(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._prepared: list[bytes] = []
        out = testbed.output
        self._out_image, self._positions = values.image(out), values.positions(out)
        self._images = [
            values.to_bytes(buffer.dtype, self._out_image if buffer is out else values.image(buffer))
            for buffer in map(testbed.buffers.__getitem__, testbed.guarded)
        ]
        for name, image in zip(testbed.guarded, self._images, strict=True):
            self._write(testbed.buffers[name].window, image)
        self.expectation = expect(testbed)
        self._judged = self.expectation.judges_anything

    def _write(self, window: Window, data: bytes) -> None:
        for address, offset in window.segments():
            self._context.write(address, data[offset : offset + window.span])

    def _read(self, window: Window) -> bytes:
        return b"".join(self._context.read(address, window.span) for address, _ in window.segments())

    def poison_workspace(self, workspace: Workspace) -> None:
        self._write(workspace.window, _workspace_image(workspace, bytes([workspace.byte]) * workspace.size))

    def keep_prepared(self) -> None:
        self._context.synchronize()
        self._prepared = [self._with_canary(buffer)[1] for buffer in self._testbed.prepared.values()]

    def _with_canary(self, workspace: Workspace) -> tuple[bytes, bytes]:
        """What a window holds, and what it would hold if nothing had been written around its own bytes."""
        data = self._read(workspace.window)
        return data, _workspace_image(workspace, data[workspace.window.lead :][: workspace.size])

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        self._context.synchronize()
        self._publish(serial)
        self.last = self._observe(repeat, workspace)
        if (flags := self.last.flags) != CLEAN:
            self._slots[slot] = _merged(self._slots.get(slot, CLEAN), flags)

    def _observe(self, repeat: Repeat, workspace: Workspace | None) -> Observation:
        testbed, dtype = self._testbed, self._testbed.output.dtype
        found = []
        for name, image in zip(testbed.guarded, self._images, strict=True):
            found.append(self._read(window := testbed.buffers[name].window))
            if found[-1] != image:
                self._write(window, image)
        whole = values.from_bytes(dtype, found[0]).copy()
        bits, initial = whole[self._positions], self._out_image[self._positions]
        whole[self._positions] = initial
        pairs = list(zip([values.to_bytes(dtype, whole), *found[1:]], self._images, strict=True))
        pairs.append(self._with_canary(workspace) if workspace else (b"", b""))
        for buffer, image in zip(testbed.prepared.values(), self._prepared, strict=False):
            pairs.append((self._read(buffer.window), image))
            self._write(buffer.window, image)
        changes = {index: _first_change(*pair) for index, pair in enumerate(pairs) if pair[0] != pair[1]}
        rejected = self.expectation.rejects(values.from_bits(dtype, bits))
        untouched = rejected & (bits == initial)
        if repeat is Repeat.remember:
            self._remembered = bits
        wrong = self._first(rejected)
        flags = Flags(
            judged=self._judged,
            count=int(rejected.sum()),
            wrong=wrong,
            actual=0 if wrong is None else int(bits[self._positions == wrong][0]),
            unwritten=self._first(untouched),
            changed=min(changes.items(), default=None),
            differs=self._first(bits != self._remembered) if repeat is Repeat.compare else None,
        )
        return Observation(flags, bits, rejected, untouched, changes)

    def _first(self, mask: Array) -> int | None:
        return int(self._positions[mask].min()) if mask.any() else None

    def collect(self, count: int) -> dict[int, Flags]:
        slots, self._slots = self._slots, {}
        return slots


def _workspace_image(workspace: Workspace, body: bytes) -> bytes:
    canary = bytes([WORKSPACE_CANARY])
    return (canary * workspace.window.lead + body).ljust(workspace.window.size, canary)


def _first_change(found: bytes, image: bytes) -> int:
    index = int(np.argmax(np.frombuffer(found, np.uint8) != np.frombuffer(image, np.uint8)))
    return 2 * index + ((found[index] ^ image[index]) & 0xF == 0)


def _merged(earlier: Flags, later: Flags) -> Flags:
    def first(one: T | None, other: T | None) -> T | None:
        return min((value for value in (one, other) if value is not None), default=None)

    failed = later if earlier.wrong is None else earlier
    return Flags(
        judged=later.judged,
        count=earlier.count + later.count,
        wrong=failed.wrong,
        actual=failed.actual,
        unwritten=first(earlier.unwritten, later.unwritten),
        changed=first(earlier.changed, later.changed),
        differs=first(earlier.differs, later.differs),
    )
