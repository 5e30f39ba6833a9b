"""The rig's matrix instructions against AMD's published lane layouts, which our kernels had no part in.

The formulas are those for CDNA3 and RDNA4 in AMD's Matrix Instruction Calculator
(github.com/ROCm/amd_matrix_instruction_calculator). Each says in which lane an element lies, and which of
that lane's elements it is.
"""

import re
import struct

import ml_dtypes
import numpy as np
import pytest

import amd_rig
import muster

# (lane, element) of A[i][k], which is also that of B[k][i].
INPUTS = {
    "gfx942": {
        "16x16x4": lambda i, k: (16 * k + i, 0 * k),
        "16x16x8": lambda i, k: (16 * (k // 2) + i, k % 2),
        "16x16x16": lambda i, k: (16 * (k // 4) + i, k % 4),
        "16x16x32": lambda i, k: (16 * (k // 8) + i, k % 8),
        "32x32x2": lambda i, k: (32 * k + i, 0 * k),
        "32x32x4": lambda i, k: (32 * (k // 2) + i, k % 2),
        "32x32x8": lambda i, k: (32 * (k // 4) + i, k % 4),
        "32x32x16": lambda i, k: (32 * (k // 8) + i, k % 8),
    },
    "gfx1201": {
        2: lambda i, k: (16 * (k // 4 % 2) + i, 4 * (k // 8) + k % 4),
        1: lambda i, k: (16 * (k // 8) + i, k % 8),
    },
}
# (lane, element) of C[i][j] and D[i][j].
OUTPUTS = {
    "v_mfma_f64": lambda i, j: (16 * (i % 4) + j, i // 4),
    "v_mfma_..._16x16": lambda i, j: (16 * (i // 4) + j, i % 4),
    "v_mfma_..._32x32": lambda i, j: (32 * (i // 4) % 64 + j, 4 * (i // 8) + i % 4),
    "v_wmma": lambda i, j: (16 * (i // 8) + j, i % 8),
}
DTYPES = {"f64": "f8", "f32": "f4", "xf32": "f4", "f16": "f2", "bf16": ml_dtypes.bfloat16}
DTYPES |= {"i32": "i4", "i8": "i1", "iu8": "i1"}
FLOAT8 = {
    "gfx942": {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz},
    "gfx1201": {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2},
}


def describe(target, opcode):
    """An instruction's sizes, dtypes and layouts."""
    output, shape, source = opcode.split("_")[2:5]
    size, _, depth = map(int, shape.split("x"))
    source = np.dtype((DTYPES | FLOAT8[target])[source])
    place_input = INPUTS[target][shape if target == "gfx942" else source.itemsize]
    place_output = next(place for pattern, place in OUTPUTS.items() if re.match(pattern, opcode))
    return size, depth, source, np.dtype(DTYPES[output]), place_input, place_output


def in_lanes(matrix, place, lanes, dtype):
    registers = np.zeros((lanes, matrix.size // lanes), dtype)
    registers[place(*np.indices(matrix.shape))] = matrix
    return registers


def execute(context, path, lanes, *operands):
    address = context.reserve(3 << 20)
    context.commit(address, 3 << 20)
    addresses = [address + (index << 20) for index in range(3)]
    for start, data in zip(addresses, operands, strict=True):
        context.write(start, data)
    context.load(path, "multiply").launch(
        muster.Launch((1, 1, 1), (lanes, 1, 1)), struct.pack("<3Q", *addresses), 0
    )
    return context.read(addresses[2], len(operands[2]))


@pytest.mark.parametrize(
    ("target", "opcode"), [(t, opcode) for t, opcodes in amd_rig.MATRIX_OPCODES.items() for opcode in opcodes]
)
def test_an_instruction_follows_amds_table(simulated, compile_for, target, opcode):
    size, depth, source, output, place_input, place_output = describe(target, opcode)
    lanes, random = amd_rig.LANES[target], np.random.default_rng(0)
    a, b, c = (random.integers(-7, 8, shape) for shape in ((size, depth), (depth, size), (size, size)))
    operands = [in_lanes(a, place_input, lanes, source), in_lanes(b.T, place_input, lanes, source)]
    operands.append(in_lanes(c, place_output, lanes, output))
    path = compile_for(
        target,
        "one_instruction.hip",
        OPCODE=f'"{opcode}"',
        MODIFIERS='"neg_lo:[1,1,0]"' if "iu8" in opcode else '""',
        INPUT_WORDS=operands[0][0].nbytes // 4,
        OUTPUT_WORDS=operands[2][0].nbytes // 4,
    )
    result = simulated[target].run(execute, path, lanes, *(operand.tobytes() for operand in operands))
    expected = in_lanes(a @ b + c, place_output, lanes, output)
    assert (np.frombuffer(result, output).reshape(expected.shape) == expected).all()
