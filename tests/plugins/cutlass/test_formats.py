"""Scaled, shuffled and sparse operands, held against CUTLASS's own code on the host."""

import ctypes
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import muster
import muster_cutlass
from muster.model.packing import packed_offset
from muster_cutlass import emitted, settings
from muster_cutlass.kernel import Kernel, Scales, Scheme, Tensor
from support.programs import need

pytestmark = pytest.mark.slow

SIZES = [(1, 16, 1), (16, 64, 1), (40, 72, 3), (129, 160, 2), (300, 544, 2)]


@pytest.fixture(scope="module")
def cutlass(tmp_path_factory):
    (compiler,) = need("g++")
    folder, cuda = (
        tmp_path_factory.mktemp("operands"),
        Path(sysconfig.get_path("purelib"), "nvidia/cu13/include"),
    )
    headers, utilities = settings.tree().includes
    text = (utilities / "cutlass/util/mixed_dtype_utils.hpp").read_text()
    function = re.search(r"^template <class ElementMma,.*?^}", text, re.DOTALL | re.MULTILINE)[0]
    (folder / "compute_memory_reordering_atom.h").write_text(function)
    includes = (
        folder,
        Path(muster_cutlass.__file__).with_name("kernels"),
        headers,
        utilities,
        cuda,
        cuda / "cccl",
    )
    command = [
        compiler,
        "-std=c++17",
        "-fpermissive",
        "-w",
        "-shared",
        "-fPIC",
        *(f"-I{path}" for path in includes),
    ]
    subprocess.run(
        [*command, Path(__file__).with_name("operands.cpp"), "-o", folder / "operands.so"], check=True
    )
    return ctypes.CDLL(folder / "operands.so")


def described(dtype, interface="3x", **fields):
    a, b, c = Tensor(dtype, "row", 32), Tensor(dtype, "col", 32), Tensor("f32", "row", 4)
    common = {
        "acc": "f32",
        "compute": "f32",
        "tile": (128, 128, 128),
        "stages": 0,
        "macros": {},
        "definition": ";",
    }
    kernel = Kernel(
        name="kernel", target="sm_90a", interface=interface, a=a, b=b, c=c, d=c, **common, **fields
    )
    return muster.define(**emitted.gemm(kernel))


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def cutlass_offsets(function, length, k, batch):
    offsets = np.empty((batch, length, k), np.int64)
    function(length, k, batch, pointer(offsets))
    return offsets


def declared_offsets(instance, name, length, k, batch, block=(1, 1)):
    """For each batch, m or n, and k: where Muster puts the element, or its scale."""
    tensor, sizes = instance.computation.by_name[name], {"m": length, "n": length, "k": k, "batch": batch}
    plane, outer, inner = np.indices((batch, length, k))
    row, column = (inner, outer) if name.endswith("b") else (outer, inner)
    row, column = row // block[0], column // block[1]
    _, rows, columns = tensor.shape_at(sizes)
    if tensor.packing:
        digits = tensor.packing.digits(rows, columns)
        return plane * np.prod([digit.size for digit in digits]) + packed_offset(digits, row, column)
    return plane * rows * columns + (
        row * columns + column if tensor.layout == "row" else column * rows + row
    )


@pytest.mark.parametrize(("dtype", "bits"), [("i4", 4), ("u4", 4), ("i8", 8), ("e4m3", 8)])
def test_a_shuffle_gives_the_offsets_of_cutes_layout(cutlass, dtype, bits):
    instance = described(dtype, is_shuffled=True)
    for sizes in SIZES:
        expected = cutlass_offsets(cutlass[f"shuffled_{bits}"], *sizes)
        assert np.array_equal(declared_offsets(instance, "a", *sizes), expected), sizes


@pytest.mark.parametrize("factor", "ab")
@pytest.mark.parametrize(
    ("config", "scales"),
    [
        ("blockwise", Scales(Scheme.blockwise, "f32", (1, 128, 128))),
        ("mx", Scales(Scheme.block_scaled, "e8m0", (1, 1, 32))),
        ("nvfp4", Scales(Scheme.block_scaled, "e4m3", (1, 1, 16))),
        ("ultra", Scales(Scheme.block_scaled, "e4m3", (1, 1, 16))),
    ],
)
def test_each_element_has_the_scale_that_cutes_layout_gives_it(cutlass, config, scales, factor):
    instance = described("e4m3", scales=scales)
    block = dict(instance.signature.quantized)[factor].block
    for sizes in SIZES:
        expected = cutlass_offsets(cutlass[f"{config}_{factor}"], *sizes)
        assert np.array_equal(declared_offsets(instance, f"scale_{factor}", *sizes, block), expected), sizes


@pytest.mark.parametrize(
    ("dtype", "bits", "unit", "sparsity"),
    [("i4", 4, "u1", "4:8"), ("i8", 8, "u1", "2:4"), ("f16", 16, "f2", "2:4"), ("f32", 32, "f4", "1:2")],
)
def test_cutlass_expands_a_compressed_operand_to_what_it_was(cutlass, dtype, bits, unit, sparsity):
    instance = described(dtype, "sparse_2x", is_sparse=True)
    assert dict(instance.signature.sparse) == {"a": sparsity}
    m, k, chunk = 96, 256, 2 if bits == 32 else 4
    random = np.random.default_rng(0)
    shape = (m, k * bits // 8 // np.dtype(unit).itemsize // chunk, chunk)
    # At most half of a chunk is kept, and some of that is 0, or -0. A kept byte may be 128.
    is_kept = (random.random(shape).argsort() < chunk // 2) & (random.random(shape) < 0.7)
    values = random.integers(1, 256, shape) * random.choice([1.0, -1.0 if unit[0] == "f" else 1.0], shape)
    dense = (values * is_kept).astype(unit)
    expanded = np.full_like(dense, 77)

    sizes = instance.scope.compile(*dict(instance.signature.buffers).values())({"m": m, "k": k})
    compressed, metadata = (np.full(size + 64, 0xFF, np.uint8) for size in sizes)
    cutlass.sparse(bits, *map(pointer, (dense, compressed, metadata, expanded)), m, k)
    assert np.array_equal(expanded, dense)
    assert sizes[0] == dense.nbytes // 2
    assert (compressed[-64:] == 0xFF).all()
    assert (metadata[-64:] == 0xFF).all()
    # The hardware needs the first of a chunk's two indices to be the lesser.
    nibbles = np.concatenate([metadata[:-64] & 15, metadata[:-64] >> 4])
    assert (nibbles & 3 < nibbles >> 2).all()
