"""The device checker: fills, references and compares on the device, with no wait between launches."""

from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path

from msgspec.structs import astuple

from muster import Backend, Context, Device, DType, Launch, Source
from muster.builds.compiled import compile_cached
from muster.model import epilogues, operations
from muster.model.computation import Computation
from muster_sweep.cases.probes import Fill
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed, Workspace
from muster_sweep.checks.c_structs import Packed, array_of, pack, packer_of, size_of, unpack
from muster_sweep.checks.checker import SLOTS, Flags, Repeat
from muster_sweep.checks.device_interface import BLOCK, BLOCK_TILE, PANEL, THREAD_TILE, Opcode
from muster_sweep.checks.memory import Arena, round_up

_BLOCKS_PER_SM = 8
_MOST_KEPT = 12
_SLOT_SIZE = size_of(interface.Slot)
#: `check` runs for every launch, so it does not look this up.
_pack_check = packer_of(interface.CheckParams)
_NO_FILL = Fill(0, 0)
_NO_WORKSPACE = pack(interface.DeviceWorkspace(live=0, words=0, start=0, end=0, byte=0))
_ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))
_STACK_CHANGE = {"const": 1, "load": 1, "dup": 1, "select": -3}
_STACK_CHANGE |= dict.fromkeys(("add", "sub", "mul", "div", "min", "max"), -1)


def checker_source() -> Source:
    """The generated header travels as a macro. It is thus part of the build's key, and no file holds it."""
    path = Path(__file__).with_name("device") / "checker.cpp"
    return Source(str(path), (("GENERATED_HEADER", " ".join(interface.header().split())),))


def build_checker(backend: Backend, device: Device) -> str:
    """The checker's binary for a device, from the cache. Raises Unavailable or BuildError."""
    return str(compile_cached(checker_source(), backend.compiler(device.target).for_devices([device.target])))


@lru_cache(maxsize=4096)
def handles(computation: Computation) -> bool:
    """Plugins' own operations, and whatever is past a limit here, are left to the NumPy checker."""
    program, depth, deepest = epilogues.program(computation.epilogue), 0, 0
    for instruction, _ in program:
        depth += _STACK_CHANGE.get(instruction, 0)
        deepest = max(depth, deepest)
    return (
        computation.operation.formula in [known.formula for known in operations.BUILT_IN.values()]
        and len(computation.epilogue_inputs) <= interface.MAX_EPILOGUE_INPUTS
        and len(computation.tensors) <= interface.MAX_BUFFERS
        and len(program) <= interface.MAX_INSTRUCTIONS
        and deepest <= interface.MAX_STACK
    )


@cache
def _format(dtype: DType) -> Packed[interface.DeviceFormat]:
    names = interface.DeviceFormat.__struct_fields__
    return pack(interface.DeviceFormat(**{name: getattr(dtype.number, name) for name in names}))


def _values(buffer: Buffer) -> Packed[interface.Values]:
    dtype, geometry = buffer.dtype, buffer.geometry
    values = interface.Values(
        fill=pack(buffer.fill or _NO_FILL),
        rows=geometry.rows,
        columns=geometry.columns,
        parts=dtype.parts,
        min=dtype.number.min,
        max=dtype.number.max,
    )
    return pack(values)


def _placement(buffer: Buffer) -> Packed[interface.Placement]:
    return pack(
        interface.Placement(geometry=pack(buffer.geometry), lead=buffer.lead, parts=buffer.dtype.parts)
    )


@lru_cache(maxsize=1024)
def _program(computation: Computation, alpha: complex, beta: complex) -> Packed[interface.DeviceProgram]:
    inputs = [tensor.name for tensor in computation.epilogue_inputs]
    scalars = {"alpha": alpha, "beta": beta}

    def encoded(name: str, operand: float | str | None) -> interface.Instruction:
        if operand is None:
            return interface.Instruction(opcode=Opcode[name])
        if operand == "acc":
            return interface.Instruction(opcode=Opcode.acc)
        if operand in inputs:
            return interface.Instruction(opcode=Opcode.input, index=inputs.index(operand))
        value = scalars[operand] if isinstance(operand, str) else operand
        return interface.Instruction(opcode=Opcode.const, real=value.real, imag=value.imag)

    code = [pack(encoded(name, operand)) for name, operand in computation.program(beta)]
    return pack(interface.DeviceProgram(length=len(code), instructions=array_of(code)))


@lru_cache(maxsize=256)
def _workspace(workspace: Workspace) -> Packed[interface.DeviceWorkspace]:
    window = workspace.window
    described = interface.DeviceWorkspace(
        live=window.address,
        words=window.size // 8,
        start=window.lead,
        end=window.lead + workspace.size,
        byte=workspace.byte,
    )
    return pack(described)


class DeviceChecker:
    def __init__(
        self, context: Context, device: Device, binary: str, stream: int, progress: int, kept: int = 0
    ) -> None:
        """`progress` is the device's address for the serial number of the last finished launch.

        Up to `kept` bytes of one problem's products are kept, for later testbeds with the same factors.
        """
        self._context, self._device, self._stream, self._progress = context, device, stream, progress
        self._fill_kernel = context.load(binary, "muster_fill")
        self._product_kernel = context.load(binary, "muster_product")
        self._expect_kernel = context.load(binary, "muster_expect")
        self._poison_kernel = context.load(binary, "muster_poison")
        self._check_kernel = context.load(binary, "muster_check")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._slots = self._arenas["slots"].hold((SLOTS + 1) * _SLOT_SIZE)
        self._judged = self._slots + SLOTS * _SLOT_SIZE
        context.write(self._slots, bytes((SLOTS + 1) * _SLOT_SIZE))
        self._testbed_number = 0
        self._kept = kept
        self._problem: tuple[int, ...] = ()
        self._products: dict[bytes, int] = {}
        #: The address of the low and high limit of each number in the output's window.
        self.limits = 0

    def _grid(self, items: int) -> tuple[Launch, int]:
        """A launch for a loop over items, and the number of its threads."""
        if self._device.target == "host":
            return _ONE_THREAD, 1
        blocks = min(-(-items // BLOCK), self._device.sm_count * _BLOCKS_PER_SM)
        return Launch((blocks, 1, 1), (BLOCK, 1, 1)), blocks * BLOCK

    def prepare(self, testbed: Testbed) -> None:
        computation, out = testbed.contract.computation, testbed.output
        values = {name: _values(buffer) for name, buffer in testbed.buffers.items()}
        factors = array_of([values[tensor.name] for tensor in computation.factors])
        panels = self._panels(testbed)
        windows = [self._fill(testbed, name, values[name], panels.get(name, 0)) for name in testbed.guarded]
        sums = self._multiply(testbed, factors, *panels.values()) if panels else 0

        self._testbed_number += 1
        self.limits = self._arenas["limits"].hold(out.numbers * size_of(interface.Limits))
        output = pack(
            interface.Output(
                format=_format(out.dtype),
                limits=self.limits,
                judged=self._judged,
                testbed_number=self._testbed_number,
            )
        )
        launch, threads = self._grid(out.numbers)
        params = interface.ExpectParams(
            threads=threads,
            output=output,
            placement=_placement(out),
            numbers=out.numbers,
            depth=testbed.case.size(computation.operation.summed),
            sums=sums,
            factor_count=len(computation.factors),
            factors=factors,
            epilogue_inputs=array_of([values[tensor.name] for tensor in computation.epilogue_inputs]),
            bound=pack(testbed.bound),
            program=_program(computation, testbed.case.alpha, testbed.case.beta),
        )
        self._expect_kernel.launch(launch, pack(params), self._stream)
        self._prepare_check(testbed, output, windows)

    def _prepare_check(
        self,
        testbed: Testbed,
        output: Packed[interface.Output],
        windows: list[Packed[interface.DeviceWindow]],
    ) -> None:
        """Fill in all of the check's parameters that are the same for every launch."""
        is_repeated = testbed.case.repeats > 1
        buffers = interface.Guarded(
            output=output,
            remembered=self._arenas["remembered"].hold(testbed.output.window.size) if is_repeated else 0,
            count=len(windows),
            windows=array_of(windows),
        )
        self._check_launch, threads = self._grid(max([b.window.size for b in testbed.buffers.values()]) // 8)
        self._check_params = interface.CheckParams(
            threads=threads,
            slot=0,
            serial=0,
            progress=self._progress,
            repeat=Repeat.ignore,
            workspace=_NO_WORKSPACE,
            buffers=pack(buffers),
        )

    def _panels(self, testbed: Testbed) -> dict[str, int]:
        """Where each factor's panels go, by name. Only a GEMM of real numbers has any."""
        computation, case = testbed.contract.computation, testbed.case
        if len(computation.factors) != 2 or computation.acc.parts != 1:
            return {}
        left, right = computation.factors
        line_size = case.batch * case.k * 8
        return {
            left.name: self._arenas["row panels"].hold(round_up(case.m, PANEL) * line_size),
            right.name: self._arenas["column panels"].hold(round_up(case.n, PANEL) * line_size),
        }

    def _fill(
        self, testbed: Testbed, name: str, values: Packed[interface.Values], panels: int
    ) -> Packed[interface.DeviceWindow]:
        buffer = testbed.buffers[name]
        window = buffer.window
        in_words = interface.DeviceWindow(
            live=window.address,
            image=self._arenas[f"image of {name}"].hold(window.size),
            words=window.size // 8,
            span=window.span // 8,
            gap=window.gap // 8,
        )
        launch, threads = self._grid(in_words.words)
        params = interface.FillParams(
            threads=threads,
            format=_format(buffer.dtype),
            values=values,
            placement=_placement(buffer),
            window=pack(in_words),
            has_values=buffer.fill is not None,
            constant=buffer.constant,
            padding=buffer.padding,
            panels=panels,
            has_panels_of_rows=name == testbed.contract.computation.factors[0].name,
        )
        self._fill_kernel.launch(launch, pack(params), self._stream)
        return params.window

    def _multiply(self, testbed: Testbed, factors: bytes, row_panels: int, column_panels: int) -> int:
        """The address of a GEMM's sums. They are computed unless they were kept for the same factors."""
        case = testbed.case
        problem = case.batch, case.m, case.n, case.k
        if problem != self._problem:
            self._problem, self._products = problem, {}
        if factors in self._products:
            return self._products[factors]
        size, count = case.batch * case.m * case.n * size_of(interface.Sum), len(self._products)
        sums = self._arenas[f"sums {count}"].hold(size)
        if count < min(self._kept // size, _MOST_KEPT):
            self._products[factors] = sums
        outputs = case.batch * round_up(case.m, BLOCK_TILE) * round_up(case.n, BLOCK_TILE)
        launch, threads = self._grid(outputs // THREAD_TILE**2)
        params = interface.ProductParams(
            threads=threads,
            batch=case.batch,
            m=case.m,
            n=case.n,
            k=case.k,
            row_panels=row_panels,
            column_panels=column_panels,
            sums=sums,
        )
        self._product_kernel.launch(launch, pack(params), self._stream)
        return sums

    def poison_workspace(self, workspace: Workspace) -> None:
        launch, threads = self._grid(workspace.window.size // 8)
        params = interface.PoisonParams(threads=threads, workspace=_workspace(workspace))
        self._poison_kernel.launch(launch, pack(params), self._stream)

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        params = self._check_params
        params.slot = self._slots + slot * _SLOT_SIZE
        params.serial = serial
        params.repeat = repeat
        params.workspace = _workspace(workspace) if workspace else _NO_WORKSPACE
        self._check_kernel.launch(self._check_launch, _pack_check(*astuple(params)), self._stream)

    def collect(self, count: int) -> dict[int, Flags]:
        clean = bytes(count * _SLOT_SIZE)
        data = self._context.read(self._slots, len(clean))
        if data == clean:
            return {}
        self._context.write(self._slots, clean)
        slots = (data[start : start + _SLOT_SIZE] for start in range(0, len(data), _SLOT_SIZE))
        return {index: _flags(unpack(interface.Slot, slot)) for index, slot in enumerate(slots) if any(slot)}


def _flags(slot: interface.Slot) -> Flags:
    def restored(entry: int) -> int:
        return entry ^ (2**64 - 1)

    position, high_bits = divmod(restored(slot.wrong_high), 2**32)
    low_bits = restored(slot.wrong_low) % 2**32
    return Flags(
        judged=not slot.unjudged,
        count=slot.count,
        wrong=position if slot.count else None,
        actual=high_bits << 32 | low_bits if slot.count else 0,
        unwritten=restored(slot.unwritten) if slot.unwritten else None,
        changed=divmod(restored(slot.changed), 2**interface.HALF_BYTE_BITS) if slot.changed else None,
        differs=restored(slot.differs) if slot.differs else None,
    )
