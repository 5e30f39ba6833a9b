"""Holding the device checker against the NumPy one, on any backend."""

import numpy as np
from msgspec.structs import replace

import muster
from muster.model import epilogues
from muster_sweep.checks import values
from muster_sweep.checks.allocator import Allocator
from muster_sweep.checks.checker import Repeat
from muster_sweep.checks.device_checker import DeviceChecker, build_checker
from muster_sweep.checks.numpy_checker import NumpyChecker
from muster_sweep.checks.repetitions import core_testbed
from muster_sweep.execution import progress


def _is_in_gelus_tail(contract, expected):
    """The device's normal distribution is 0.5 plus a series. Only an f64 bound shows how those cancel."""
    has_phi = ("phi", None) in epilogues.program(contract.computation.epilogue)
    return (abs(expected.value) < 1e-5) & (has_phi and contract.numerics.epilogue_dtype == "f64")


class Checkers:
    """Both checkers, on a backend's first device, which this process opens."""

    def __init__(self, backend_name):
        backend = muster.Manifest().plugins.backends[backend_name]
        device = backend.devices()[0]
        self.context = backend.open(device)
        self.page = progress.ProgressPage()
        stream, shared = self.context.create_stream(), self.context.share(self.page.address, progress.SIZE)
        self.allocator = Allocator(self.context, device, stream, 1 << 32)
        self.device = DeviceChecker(self.context, device, build_checker(backend, device), stream, shared)
        self.numpy = NumpyChecker(self.context, self.page.publish)

    def read(self, window):
        return b"".join(self.context.read(address, window.span) for address, _ in window.segments())

    def write(self, window, data):
        for address, offset in window.segments():
            self.context.write(address, bytes(data[offset : offset + window.span]))

    def assert_agreement(self, contract, case):
        """They fill alike, bound alike, flag the same damage, and both undo it."""
        testbed = self.allocator.allocate(contract, replace(case, repeats=2))
        windows = [testbed.buffers[name].window for name in testbed.guarded]
        self.device.prepare(testbed)
        filled = list(map(self.read, windows))
        self.numpy.prepare(testbed)
        assert filled == list(map(self.read, windows))
        outputs = [replace(testbed, focus=name) for name in self.numpy.expectations]
        agreed = [self._assert_same_limits(own, index) for index, own in enumerate(outputs)]

        rng = np.random.default_rng(case.seed)
        workspace = self.allocator.workspace(testbed, int(rng.integers(1, 40)))
        launches = [self._damage(outputs, filled, rng) for _ in range(2)]
        stray = rng.integers(workspace.window.size)
        found = []
        repeats = (Repeat.remember, Repeat.compare) if case.seed % 2 else (Repeat.ignore, Repeat.ignore)
        for checker in (self.device, self.numpy):
            for serial, (repeat, contents) in enumerate(zip(repeats, launches, strict=True), 1):
                checker.poison_workspace(workspace)
                for window, data in zip(windows, contents, strict=True):
                    self.write(window, data)
                if case.seed % 3 == 0:
                    self.context.write(workspace.window.address + int(stray), b"\x11")
                checker.check(1, serial, repeat, workspace)
                assert filled == list(map(self.read, windows))
                assert self.page.finished == serial
            found.append(checker.collect(2))
        on_device, by_numpy = found
        if all(own.all() for own in agreed):
            assert on_device == by_numpy
        else:  # Float64 sums in another order move a limit by a hair, so only the rest can be compared.
            for key in ("changed", "differs"):
                assert getattr(on_device.get(1), key, None) == getattr(by_numpy.get(1), key, None)

    def _assert_same_limits(self, testbed, index):
        out, expected = testbed.output, self.numpy.expectations[testbed.output_name]
        bounded = core_testbed(testbed, lambda *_: 0).output if testbed.core else out
        raw = self.context.read(self.device.outputs[index].limits, bounded.numbers * 16)
        limits = values.repeated(np.frombuffer(raw).reshape(-1, 2)[values.positions(bounded)], out.shape)
        low, high = np.moveaxis(limits, -1, 0)
        unknown = np.isnan(expected.low)
        assert (np.isnan(low) == unknown).all() and (high[unknown] == expected.high[unknown]).all()
        if expected.candidates is not None:
            marks = self.context.read(self.device.outputs[index].candidates, 4 * expected.candidates.size)
            marked = np.frombuffer(marks, np.int32).reshape(expected.candidates.shape)
            agreed = unknown | (marked == expected.candidates).all(axis=-1, keepdims=True)
            assert (~agreed).sum() <= 1 + agreed.size // 100
            return agreed
        agreed = unknown | ((low == expected.low) & (high == expected.high))
        agreed |= np.isnan(high) & np.isnan(expected.high)
        with np.errstate(invalid="ignore", over="ignore"):
            width = expected.high - expected.low
            is_close = (abs(low - expected.low) <= width / 2) & (abs(high - expected.high) <= width / 2)
        assert (agreed | is_close).all()
        if out.dtype.number.width < 64:
            assert (~agreed & ~_is_in_gelus_tail(testbed.contract, expected)).sum() <= 1 + agreed.size // 100
        return agreed

    def _damage(self, outputs, filled, rng):
        """What a kernel might leave: right outputs with, by chance, wrong, unwritten and stray parts."""
        written = [
            self._written(testbed, image, rng) for testbed, image in zip(outputs, filled, strict=False)
        ]
        contents = list(map(bytearray, [*written, *filled[len(written) :]]))
        if rng.random() < 0.4:
            victim = contents[rng.integers(len(contents))]
            victim[rng.integers(len(victim))] ^= 1 << int(rng.integers(8))
        return contents

    def _written(self, testbed, image, rng):
        out, expected = testbed.output, self.numpy.expectations[testbed.output_name]
        at = values.positions(out)
        bits = values.from_bytes(out.dtype, image).copy()
        with np.errstate(all="ignore"):
            chosen = np.nan_to_num(
                np.where(rng.random(at.shape) < 0.5, expected.low, expected.high),
                nan=1,
                posinf=np.inf,
                neginf=-np.inf,
            )
            right = values.to_bits(
                out.dtype, chosen.astype(np.int64) if out.dtype.number.is_integer else chosen
            )
        noise = rng.integers(0, 2 ** min(out.dtype.number.width, 63), at.shape).astype(bits.dtype)
        rate = rng.choice([0, 0.02, 0.3])
        luck = rng.random(at.shape)
        bits[at] = np.select(
            [luck < rate / 3, luck < rate * 2 / 3, luck < rate], [noise, right ^ 1, bits[at]], right
        )
        return values.to_bytes(out.dtype, bits)
