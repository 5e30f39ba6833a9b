"""The NumPy checker. It needs only copies to and from a device, and defines what the device checker does."""

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np
from msgspec import Struct

from muster import Context
from muster_sweep.checks import values
from muster_sweep.checks.buffers import OUTPUT_BITS, WORKSPACE_CANARY, Testbed, Workspace
from muster_sweep.checks.checker import CLEAN, Flags, Repeat
from muster_sweep.checks.memory import Window
from muster_sweep.checks.reference import Expectation, expect_all
from muster_sweep.checks.values import Array

T = TypeVar("T", int, tuple[int, int])


class Observation(Struct, frozen=True):
    """All that one launch did, as seen from one output. The arrays are shaped like its expectation's."""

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
        #: Each of these has an entry for each output.
        self.expectations: dict[str, Expectation]
        self.last: dict[str, Observation]

    def prepare(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._prepared: list[bytes] = []
        #: The workspace as `prepare` left it and as it should have, if those differ.
        self._overrun: tuple[bytes, bytes] | None = None
        self._remembered: dict[str, Array] = {}
        self.expectations = expect_all(testbed)
        self._positions = {name: values.positions(testbed.buffers[name]) for name in self.expectations}
        self._images = []
        for buffer in map(testbed.buffers.__getitem__, testbed.guarded):
            self._images.append(values.to_bytes(buffer.dtype, values.image(buffer, testbed.group_ids)))
            self._write(buffer.window, self._images[-1])
        self._judged = not testbed.has_results or any(
            own.judges_anything for own in self.expectations.values()
        )

    def _write(self, window: Window, data: bytes) -> None:
        for address, offset in window.segments():
            self._context.write(address, data[offset : offset + window.span])

    def _read(self, window: Window) -> bytes:
        return b"".join(self._context.read(address, window.span) for address, _ in window.segments())

    def poison_workspace(self, workspace: Workspace) -> None:
        self._write(workspace.window, _workspace_image(workspace, bytes([workspace.byte]) * workspace.size))

    def keep_prepared(self, slot: int, workspace: Workspace | None) -> None:
        self._context.synchronize()
        self._overrun = pair if workspace and (pair := self._with_canary(workspace))[0] != pair[1] else None
        self._prepared = [self._with_canary(buffer)[1] for buffer in self._testbed.prepared.values()]

    def _with_canary(self, workspace: Workspace) -> tuple[bytes, bytes]:
        """What a window holds, and what it would hold if nothing had been written around its own bytes."""
        data = self._read(workspace.window)
        return data, _workspace_image(workspace, data[workspace.window.lead :][: workspace.size])

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        self._context.synchronize()
        self._publish(serial)
        self.last = self._observe(repeat, workspace)
        flags = reduce(_merged, (own.flags for own in self.last.values()))
        if flags != CLEAN:
            self._slots[slot] = _merged(self._slots.get(slot, CLEAN), flags)

    def _observe(self, repeat: Repeat, workspace: Workspace | None) -> dict[str, Observation]:
        testbed, found, outputs = self._testbed, [], {}
        for name, image in zip(testbed.guarded, self._images, strict=True):
            found.append(self._read(window := testbed.buffers[name].window))
            if found[-1] != image:
                self._write(window, image)
        for index, (name, positions) in enumerate(self._positions.items()):
            dtype = testbed.buffers[name].dtype
            whole, initial = (
                values.from_bytes(dtype, found[index]).copy(),
                values.from_bytes(dtype, self._images[index]),
            )
            outputs[name] = whole[positions], initial[positions]
            whole[positions] = initial[positions]
            found[index] = values.to_bytes(dtype, whole)
        pairs = list(zip(found, self._images, strict=True))
        pairs.append(self._overrun or (self._with_canary(workspace) if workspace else (b"", b"")))
        for buffer, image in zip(testbed.prepared.values(), self._prepared, strict=False):
            pairs.append((self._read(buffer.window), image))
            self._write(buffer.window, image)
        changes = {index: _first_change(*pair) for index, pair in enumerate(pairs) if pair[0] != pair[1]}
        return {name: self._judge(name, *arrays, repeat, changes) for name, arrays in outputs.items()}

    def _judge(
        self, name: str, bits: Array, initial: Array, repeat: Repeat, changes: dict[int, int]
    ) -> Observation:
        expectation, positions = self.expectations[name], self._positions[name]
        start = self._testbed.guarded.index(name) << OUTPUT_BITS

        def first(mask: Array) -> int | None:
            return start + int(positions[mask].min()) if mask.any() else None

        rejected = expectation.rejects(values.from_bits(expectation.dtype, bits))
        untouched, wrong = rejected & (bits == initial), first(rejected)
        if repeat is Repeat.remember:
            self._remembered[name] = bits
        flags = Flags(
            judged=self._judged,
            count=int(rejected.sum()),
            wrong=wrong,
            actual=0 if wrong is None else int(bits[positions == wrong - start][0]),
            unwritten=first(untouched),
            changed=min(changes.items(), default=None),
            differs=first((bits != self._remembered[name]) & ~expectation.is_free)
            if repeat is Repeat.compare
            else None,
        )
        return Observation(flags, bits, rejected, untouched, changes)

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
