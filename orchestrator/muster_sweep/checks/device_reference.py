"""Filling a testbed's buffers on the device, and computing the limits of its output there."""

from collections import defaultdict
from functools import cache, lru_cache

from msgspec import Struct

from muster import Context, Device, DType, Launch
from muster.model.computation import Computation
from muster.model.tensors import Geometry, element_count
from muster_sweep.cases.fills import Fill
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.c_structs import Packed, array_of, pack, size_of
from muster_sweep.checks.device_interface import BLOCK, BLOCK_TILE, PANEL, THREAD_TILE, Opcode
from muster_sweep.checks.memory import Arena, round_up

_BLOCKS_PER_SM = 8
_MOST_KEPT = 12
#: With fewer outputs than this in a batch, panels would be mostly padding.
_FEW = 4
_NO_FILL = Fill(0, 0)
#: It stands for any geometry that has no elements, and has no stride of 0 to divide by.
_NOTHING = Geometry(0, 0, 0, True, 1, 1)
_ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))


def grid_for(device: Device, items: int) -> tuple[Launch, int]:
    """A launch for a loop over items, and the number of its threads."""
    if device.target == "host":
        return _ONE_THREAD, 1
    blocks = min(max(-(-items // BLOCK), 1), device.sm_count * _BLOCKS_PER_SM)
    return Launch((blocks, 1, 1), (BLOCK, 1, 1)), blocks * BLOCK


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
    geometry = buffer.geometry if element_count(buffer.geometry) else _NOTHING
    return pack(interface.Placement(geometry=pack(geometry), lead=buffer.lead, parts=buffer.dtype.parts))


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


class Prepared(Struct, frozen=True):
    output: interface.Output
    #: In the order of `Testbed.guarded`.
    windows: list[interface.DeviceWindow]


class DeviceReference:
    def __init__(self, context: Context, device: Device, binary: str, stream: int, kept: int) -> None:
        """Up to `kept` bytes of one problem's products are kept, for later testbeds with the same factors."""
        self._device, self._stream, self._kept = device, stream, kept
        self._fill_kernel = context.load(binary, "muster_fill")
        self._product_kernel = context.load(binary, "muster_product")
        self._expect_kernel = context.load(binary, "muster_expect")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._judged = self._arenas["judged"].hold(8)
        context.write(self._judged, bytes(8))
        self._testbed_number = 0
        self._problem: tuple[int, ...] = ()
        self._products: dict[bytes, int] = {}

    def prepare(self, testbed: Testbed) -> Prepared:
        computation, out = testbed.contract.computation, testbed.output
        values = {name: _values(buffer) for name, buffer in testbed.buffers.items()}
        factors = array_of([values[tensor.name] for tensor in computation.factors])
        panels = self._panels(testbed)
        windows = [self._fill(testbed, name, values[name], panels.get(name, 0)) for name in testbed.guarded]
        sums = self._multiply(testbed, factors, *panels.values()) if panels else 0

        self._testbed_number += 1
        output = interface.Output(
            format=_format(out.dtype),
            limits=self._arenas["limits"].hold(out.numbers * size_of(interface.Limits)),
            judged=self._judged,
            testbed_number=self._testbed_number,
        )
        launch, threads = grid_for(self._device, out.numbers)
        params = interface.ExpectParams(
            threads=threads,
            output=pack(output),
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
        return Prepared(output, windows)

    def _panels(self, testbed: Testbed) -> dict[str, int]:
        """Where each factor's panels go, by name. Only a GEMM of real numbers has any."""
        computation, case = testbed.contract.computation, testbed.case
        if (
            len(computation.factors) != 2
            or computation.acc.parts != 1
            or case.is_empty
            or case.m * case.n < _FEW
        ):
            return {}
        left, right = computation.factors
        line_size = case.batch * case.k * 8
        return {
            left.name: self._arenas["row panels"].hold(round_up(case.m, PANEL) * line_size),
            right.name: self._arenas["column panels"].hold(round_up(case.n, PANEL) * line_size),
        }

    def _fill(
        self, testbed: Testbed, name: str, values: Packed[interface.Values], panels: int
    ) -> interface.DeviceWindow:
        buffer = testbed.buffers[name]
        window = buffer.window
        in_words = interface.DeviceWindow(
            live=window.address,
            image=self._arenas[f"image of {name}"].hold(window.size),
            words=window.size // 8,
            span=window.span // 8,
            gap=window.gap // 8,
        )
        launch, threads = grid_for(self._device, in_words.words)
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
        return in_words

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
        launch, threads = grid_for(self._device, outputs // THREAD_TILE**2)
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
