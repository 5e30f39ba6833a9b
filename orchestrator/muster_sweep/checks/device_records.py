"""A testbed's parts as the device checker's structs."""

from functools import cache, lru_cache

from muster import DType
from muster.model import epilogues
from muster.model.computation import Computation
from muster.model.outputs import RESULT, Reduction
from muster.model.packing import Digit, Digits
from muster.model.signature import SCALARS
from muster.model.tensors import Geometry, Tensor, element_count
from muster_sweep.cases.fills import Fill
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer
from muster_sweep.checks.c_structs import Packed, PackedArray, array_of, pack
from muster_sweep.checks.device_interface import Opcode

_NO_FILL = Fill(0, 0)
#: It stands for any geometry that has no elements, and has no stride of 0 to divide by.
_NOTHING = Geometry(0, 0, 0, True, 1, 1)


@cache
def format_of(dtype: DType) -> Packed[interface.DeviceFormat]:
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


def placement_of(geometry: Geometry[int], lead: int = 0, parts: int = 1) -> Packed[interface.Placement]:
    own = geometry if element_count(geometry) else _NOTHING
    return pack(interface.Placement(geometry=pack(own), lead=lead, parts=parts))


@lru_cache(maxsize=4096)
def digits_of(digits: Digits) -> PackedArray[Digit]:
    return array_of(map(pack, digits))


@cache
def combining(reduction: Reduction) -> interface.Combining:
    return interface.Combining[f"by_{reduction}"]


def instructions_of(computation: Computation, output: Tensor, beta: complex) -> epilogues.Program:
    if computation.is_partition_index(output):
        return ()
    if not output.value:
        return computation.program(beta)
    first = (
        (*computation.program(beta), ("keep", None)) if RESULT in epilogues.variables(output.value) else ()
    )
    return *first, *epilogues.program(output.value)


@lru_cache(maxsize=1024)
def program_of(computation: Computation, output: Tensor, has_beta: bool) -> Packed[interface.DeviceProgram]:
    loads = {
        "acc": (Opcode.acc, 0),
        "acc0": (Opcode.acc, 0),
        "acc1": (Opcode.acc, 1),
        RESULT: (Opcode.result, 0),
    }
    loads |= {tensor.name: (Opcode.input, index) for index, tensor in enumerate(computation.epilogue_inputs)}
    loads |= {name: (Opcode.scalar, index) for index, name in enumerate(SCALARS)}

    def encoded(name: str, operand: float | str | None) -> interface.Instruction:
        if isinstance(operand, str):
            return interface.Instruction(opcode=loads[operand][0], index=loads[operand][1])
        return interface.Instruction(opcode=Opcode[name], value=operand or 0)

    code = [pack(encoded(*instruction)) for instruction in instructions_of(computation, output, has_beta)]
    return pack(interface.DeviceProgram(length=len(code), instructions=array_of(code)))
