"""The device checker: fills, references and compares on the device, with no wait between launches."""

import struct
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from muster import Backend, Context, Device, Launch, Source
from muster.builds.compiled import compile_cached
from muster.model import epilogues, operations
from muster.model.computation import Computation
from muster.model.dtypes import Format
from muster.model.epilogues import Program
from muster_sweep.cases.probes import BY_ROW, Fill
from muster_sweep.checks.buffers import Buffer, Testbed, Workspace
from muster_sweep.checks.checker import SLOTS, Flags, Repeat
from muster_sweep.checks.memory import Arena, round_up

# These follow device/checker.cpp.
_BLOCK = 256
_PANEL = 16
_MAX_DS = 8
_MAX_INSTRUCTIONS = 80
_MAX_STACK = 12
_OPCODES = (
    *("const", "acc", "d", "dup", "select", "add", "sub", "mul", "div", "min", "max"),
    *("neg", "abs", "exp", "sigmoid", "tanh", "phi"),
)
_VALUES = struct.Struct("<12Qq3Q2d")
_WINDOW = struct.Struct("<5Q")
_BOUND = struct.Struct("<9d6q")
_INSTRUCTION = struct.Struct("<iidd")
_LAUNCH = struct.Struct("<3Q")
_SLOT = struct.Struct("<8Q")
_NO_WORKSPACE = bytes(40)
_ONES = 2**64 - 1

_BLOCKS_PER_SM = 8
_MOST_KEPT = 12
_STACK_CHANGE = {"const": 1, "load": 1, "dup": 1, "select": -3} | dict.fromkeys(_OPCODES[5:11], -1)


def build_checker(backend: Backend, device: Device) -> str:
    """The checker's binary for a device, from the cache. Raises Unavailable or BuildError."""
    source = Source(str(Path(__file__).with_name("device") / "checker.cpp"))
    return str(compile_cached(source, backend.compiler(device.target).for_devices([device.target])))


@lru_cache(maxsize=4096)
def handles(computation: Computation) -> bool:
    """Plugins' own operations, and very long epilogues, are left to the NumPy checker."""
    program, depth, deepest = epilogues.program(computation.epilogue), 0, 0
    for instruction, _ in program:
        depth += _STACK_CHANGE.get(instruction, 0)
        deepest = max(depth, deepest)
    is_built_in = computation.operation.formula in [known.formula for known in operations.BUILT_IN.values()]
    return is_built_in and len(program) <= _MAX_INSTRUCTIONS and deepest <= _MAX_STACK


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


@cache
def _format(number: Format) -> bytes:
    specials = 0 if number.is_integer else 1 + ("ieee", "fn", "fnuz").index(number.specials)
    sizes = (number.width, number.fraction_bits, number.precision, number.min_exponent)
    return struct.pack("<5q2d", *sizes, specials, number.min, number.max)


def _values(buffer: Buffer) -> bytes:
    fill, number = buffer.fill or Fill(0, 0), buffer.dtype.number
    return _VALUES.pack(
        *(fill.seed, fill.low, fill.mask, fill.jitter, fill.spread, fill.spread_by == BY_ROW, fill.signed),
        *(fill.period, fill.phase, *fill.weights, fill.exponent),
        *(*buffer.shape[1:], buffer.dtype.parts, number.min, number.max),
    )


def _layout(buffer: Buffer) -> bytes:
    g = buffer.geometry
    shape = (g.planes, g.lines, g.length, min(g.ld, 2**32 - 1), g.stride)
    return _words(buffer.lead, buffer.dtype.parts, *shape, g.row_major)


@lru_cache(maxsize=1024)
def _program(program: Program, alpha: complex, beta: complex) -> bytes:
    code = []
    for instruction, operand in program:
        index, value = 0, {"alpha": alpha, "beta": beta}.get(str(operand), 0)
        if isinstance(operand, float):
            value = operand
        elif operand in ("alpha", "beta"):
            instruction = "const"
        elif operand:
            instruction, index = ("acc", 0) if operand == "acc" else ("d", int(operand[1:]))
        code.append(_INSTRUCTION.pack(_OPCODES.index(instruction), index, value.real, value.imag))
    return _words(len(code)) + b"".join(code).ljust(_MAX_INSTRUCTIONS * _INSTRUCTION.size, b"\0")


def _workspace(workspace: Workspace) -> bytes:
    window = workspace.window
    return _words(window.address, window.size // 8, window.lead, window.lead + workspace.size, workspace.byte)


class DeviceChecker:
    def __init__(
        self, context: Context, device: Device, binary: str, stream: int, progress: int, kept: int = 0
    ) -> None:
        """`progress` is the device's address for the serial number of the last finished launch.

        Up to `kept` bytes of one problem's products are kept, for later scenes with the same factors.
        """
        self._context, self._device, self._stream, self._progress = context, device, stream, progress
        self._kernels = {
            name: context.load(binary, f"muster_{name}")
            for name in ("fill", "product", "expect", "soil", "check")
        }
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._slots = self._arenas["slots"].hold((SLOTS + 1) * _SLOT.size)
        self._judged = self._slots + SLOTS * _SLOT.size
        context.write(self._slots, bytes((SLOTS + 1) * _SLOT.size))
        self._testbeds = 0
        self._kept = kept
        self._problem: tuple[int, ...] = ()
        self._products: dict[bytes, int] = {}
        #: The address of the low and high limit of each number in the output's window.
        self.limits = 0

    def _grid(self, items: int) -> tuple[Launch, bytes]:
        """A launch for a loop over items, and the packed number of its threads."""
        if self._device.target == "host":
            return Launch((1, 1, 1), (1, 1, 1)), _words(1)
        blocks = min(-(-items // _BLOCK), self._device.sm_count * _BLOCKS_PER_SM)
        return Launch((blocks, 1, 1), (_BLOCK, 1, 1)), _words(blocks * _BLOCK)

    def _run(self, kernel: str, items: int, *parameters: bytes) -> None:
        launch, threads = self._grid(items)
        self._kernels[kernel].launch(launch, b"".join((threads, *parameters)), self._stream)

    def prepare(self, testbed: Testbed) -> None:
        computation, out = testbed.contract.computation, testbed.output
        is_real_gemm = len(computation.factors) == 2 and computation.acc.parts == 1
        panels = {name: self._panels(testbed, name) for name in ("a", "b") if is_real_gemm}
        windows = [self._fill(name, testbed.buffers[name], panels.get(name, 0)) for name in testbed.guarded]
        sums = self._multiply(testbed, panels["a"], panels["b"]) if is_real_gemm else 0
        self._testbeds += 1
        self.limits = limits = self._arenas["limits"].hold(out.numbers * 16)
        depth = testbed.case.size(computation.operation.summed)
        names = ("a", "b", *(f"d{index}" for index in range(_MAX_DS)))
        self._run(
            "expect",
            out.numbers,
            _words(out.numbers, *out.shape[1:], depth, len(computation.factors) == 2, sums, limits),
            _words(self._judged, self._testbeds) + _format(out.dtype.number) + _layout(out),
            _BOUND.pack(*msgspec.structs.astuple(testbed.bound)),
            *(
                _values(testbed.buffers[name]) if name in testbed.buffers else bytes(_VALUES.size)
                for name in names
            ),
            _program(testbed.program, testbed.case.alpha, testbed.case.beta),
        )
        remembered = self._arenas["remembered"].hold(out.window.size) if testbed.case.repeats > 1 else 0
        self._check_launch, threads = self._grid(max(b.window.size for b in testbed.buffers.values()) // 8)
        self._check_parameters = b"".join(
            (
                threads + _words(self._progress, self._judged, self._testbeds, limits, remembered),
                _format(out.dtype.number) + _words(len(windows)),
                b"".join(windows).ljust((3 + _MAX_DS) * _WINDOW.size, b"\0"),
            )
        )

    def _panels(self, testbed: Testbed, name: str) -> int:
        case = testbed.case
        lines = round_up(case.m if name == "a" else case.n, _PANEL)
        return self._arenas[f"panels of {name}"].hold(case.batch * lines * case.k * 8)

    def _fill(self, name: str, buffer: Buffer, panels: int) -> bytes:
        window = buffer.window
        image = self._arenas[f"image of {name}"].hold(window.size)
        packed = _WINDOW.pack(window.address, image, window.size // 8, window.span // 8, window.gap // 8)
        rest = _words(buffer.fill is not None, buffer.constant, buffer.padding, panels, name == "a")
        self._run(
            "fill",
            window.size // 8,
            _format(buffer.dtype.number),
            _values(buffer),
            _layout(buffer),
            packed,
            rest,
        )
        return packed

    def _multiply(self, testbed: Testbed, a: int, b: int) -> int:
        case = testbed.case
        if self._problem != (problem := (case.batch, case.m, case.n, case.k)):
            self._problem, self._products = problem, {}
        if (factors := _values(testbed.buffers["a"]) + _values(testbed.buffers["b"])) in self._products:
            return self._products[factors]
        size, count = case.batch * case.m * case.n * 16, len(self._products)
        sums = self._arenas[f"sums {count}"].hold(size)
        if count < min(self._kept // size, _MOST_KEPT):
            self._products[factors] = sums
        items = case.batch * round_up(case.m, 64) * round_up(case.n, 64) // 16
        self._run("product", items, _words(case.batch, case.m, case.n, case.k, a, b, sums))
        return sums

    def poison_workspace(self, workspace: Workspace) -> None:
        self._run("soil", workspace.window.size // 8, _workspace(workspace))

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        head = _LAUNCH.pack(self._slots + slot * _SLOT.size, serial, repeat)
        parameters = head + (_workspace(workspace) if workspace else _NO_WORKSPACE) + self._check_parameters
        self._kernels["check"].launch(self._check_launch, parameters, self._stream)

    def collect(self, count: int) -> dict[int, Flags]:
        clean = bytes(count * _SLOT.size)
        data = self._context.read(self._slots, len(clean))
        if data == clean:
            return {}
        self._context.write(self._slots, clean)
        return {index: _flags(*slot[:7]) for index, slot in enumerate(_SLOT.iter_unpack(data)) if any(slot)}


def _flags(
    unjudged: int, count: int, high: int, low: int, unwritten: int, changed: int, differs: int
) -> Flags:
    return Flags(
        judged=not unjudged,
        count=count,
        wrong=(high ^ _ONES) >> 32 if count else None,
        actual=((high ^ _ONES) << 32 | (low ^ _ONES) % 2**32) & _ONES if count else 0,
        unwritten=unwritten ^ _ONES if unwritten else None,
        changed=divmod(changed ^ _ONES, 1 << 48) if changed else None,
        differs=differs ^ _ONES if differs else None,
    )
