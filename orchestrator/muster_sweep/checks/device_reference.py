"""Filling a testbed's buffers on the device, and computing the limits of its output there."""

from collections import defaultdict
from functools import cache, lru_cache

from msgspec import Struct

from muster import Context, Device, DType
from muster.model.computation import Computation
from muster.model.tensors import Geometry, element_count
from muster_sweep.cases.fills import Fill
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.c_structs import Packed, array_of, pack, size_of
from muster_sweep.checks.device_interface import Opcode
from muster_sweep.checks.device_sums import DeviceSums
from muster_sweep.checks.grids import grid_for
from muster_sweep.checks.memory import Arena

_NO_FILL = Fill(0, 0)
#: It stands for any geometry that has no elements, and has no stride of 0 to divide by.
_NOTHING = Geometry(0, 0, 0, True, 1, 1)


@cache
def _format(dtype: DType) -> Packed[interface.DeviceFormat]:
    names = interface.DeviceFormat.__struct_fields__
    return pack(interface.DeviceFormat(**{name: getattr(dtype.number, name) for name in names}))


def values_of(buffer: Buffer) -> Packed[interface.Values]:
    dtype, (planes, rows, columns) = buffer.dtype, buffer.period or buffer.shape
    values = interface.Values(
        fill=pack(buffer.fill or _NO_FILL),
        planes=planes,
        rows=rows,
        columns=columns,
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
        self._device, self._stream = device, stream
        self._sums = DeviceSums(context, device, binary, stream, kept)
        self._fill_kernel = context.load(binary, "muster_fill")
        self._expect_kernel = context.load(binary, "muster_expect")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._judged = self._arenas["judged"].hold(8)
        context.write(self._judged, bytes(8))
        self._testbed_number = 0

    def prepare(self, testbed: Testbed) -> Prepared:
        computation, out = testbed.contract.computation, testbed.output
        values = {name: values_of(buffer) for name, buffer in testbed.buffers.items()}
        panels = self._sums.begin(testbed, values)
        windows = [
            self.fill(testbed.buffers[name], name, values[name], *panels.get(name, (0, False)))
            for name in testbed.guarded
        ]
        sums = self._sums.finish()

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
            sums=sums,
            epilogue_inputs=array_of([values[tensor.name] for tensor in computation.epilogue_inputs]),
            bound=pack(testbed.bound),
            program=_program(computation, testbed.case.alpha, testbed.case.beta),
        )
        self._expect_kernel.launch(launch, pack(params), self._stream)
        return Prepared(output, windows)

    def fill(
        self,
        buffer: Buffer,
        name: str,
        values: Packed[interface.Values],
        panels: int = 0,
        of_rows: bool = False,
    ) -> interface.DeviceWindow:
        """Fill a buffer, and a copy of it that is kept under a name."""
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
            has_panels_of_rows=of_rows,
            rows=buffer.shape[1],
            columns=buffer.shape[2],
            digit_count=len(buffer.digits),
            digits=array_of(map(pack, buffer.digits)),
        )
        self._fill_kernel.launch(launch, pack(params), self._stream)
        return in_words
