"""Faults in AITER's gfx942 kernels, shown with hip-python alone: `faults.py prefetch|race|scales TREE`."""

import ctypes
import struct
import sys
from pathlib import Path

import numpy as np
from hip import hip
from ml_dtypes import bfloat16, float8_e4m3fnuz

PAGE = 2 << 20


def check(result):
    status, *values = result
    assert not status, status
    return values[0] if values else None


def upload(array):
    """A copy on the device, with an unmapped page right after it."""
    memory, access = hip.hipMemAllocationProp(), hip.hipMemAccessDesc()
    memory.type = hip.hipMemAllocationType.hipMemAllocationTypePinned
    memory.location.type = access.location.type = hip.hipMemLocationType.hipMemLocationTypeDevice
    access.flags = hip.hipMemAccessFlags.hipMemAccessFlagsProtReadWrite
    start = int(check(hip.hipMemAddressReserve(2 * PAGE, 0, None, 0)))
    check(hip.hipMemMap(start, PAGE, 0, check(hip.hipMemCreate(PAGE, memory, 0)), 0))
    check(hip.hipMemSetAccess(start, PAGE, access, 1))
    check(hip.hipMemcpyHtoD(start + PAGE - array.nbytes, array.tobytes(), array.nbytes))
    return start + PAGE - array.nbytes


def launch(code, symbol, arguments):
    """Run one workgroup."""
    module = check(hip.hipModuleLoadData(code))
    kernel = check(hip.hipModuleGetFunction(module, symbol.encode()))
    packed, size = ctypes.create_string_buffer(arguments, 512), ctypes.c_size_t(512)
    extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 3)
    check(hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, None, None, ctypes.addressof(extra)))
    check(hip.hipDeviceSynchronize())


def launch_padded(code, name, *fields):
    """Most kernels have a mangled name, and take each field in 16 bytes."""
    launch(code, f"_ZN5aiter{len(name)}{name}E", b"".join(struct.pack("<Q8x", field) for field in fields))


def compare(label, out, expected):
    result = bytearray(expected.nbytes)
    check(hip.hipMemcpyDtoH(result, out, len(result)))
    wrong = np.frombuffer(result, expected.dtype) != expected.ravel()
    print(f"{label}: {wrong.sum()} of {wrong.size} elements are wrong", flush=True)


def prefetch(folder):
    """With k = 128, two rows of a are multiplied correctly, and one row ends in a page fault."""
    name, n, k = "bf16gemm_fp32bf16_tn_32x64_pf3_splitk", 64, 128
    code = (folder / "bf16gemm" / f"{name}.co").read_bytes()
    for m in (2, 1):
        out, a, b = (upload(np.ones(size, bfloat16)) for size in (m * n, m * k, n * k))
        alpha, strides = np.float32(1).view("u4"), (2 * n, 0, 2 * n, 0, 2 * k, 0, 2 * k, 0)
        launch_padded(code, name, out, 0, a, b, alpha, 0, *strides, m, n, k, 1, 1, 0, 0)
        compare(f"m={m}", out, np.full(m * n, k, bfloat16))


def race(folder):
    """The product is right once a barrier stands between the epilogue's reads of LDS and its next write."""
    name, m, n, k = "I8gemm_bf16_perTokenI8_BpreShuffle_112x256", 112, 256, 128
    code = (folder / "i8gemm" / f"{name}.co").read_bytes()
    # s_waitcnt lgkmcnt(0) and s_barrier, each before buffer_store_dwordx4. A real mend would need both.
    wait, barrier = (struct.pack("<I", word) for word in (0xBF8CC07F, 0xBF8A0000))
    mended = code
    for store in (struct.pack("<I", word) for word in (0xE07C1000, 0xE07C1100)):
        mended = mended.replace(wait + store, barrier + store)
    a, b = np.random.default_rng(0).integers(-1, 2, (2, n, k), "i1")
    shuffled = b.reshape(n // 16, 16, k // 16, 16).transpose(0, 2, 1, 3)
    inputs = [upload(x) for x in (a[:m], shuffled, np.ones(m, "f4"), np.ones(n, "f4"), np.zeros(n, "f4"))]
    for label, variant in (("as shipped", code), ("with barriers", mended)):
        out = upload(np.zeros(m * n, "u2"))
        launch_padded(variant, name, out, *inputs, m, n, k, k, k, 2 * n, 1)
        compare(label, out, (a[:m].astype(int) @ b.T).astype(bfloat16))


def scales(folder):
    """A whole tile of rows is multiplied correctly, and one row fewer ends in a page fault."""
    name, n, k = "flatmm_uk_gfx9_f16f8_128x256x128_1x4x1_16x16x32", 256, 256
    for m in (128, 127):
        a, b = (upload(np.ones(rows * k, float8_e4m3fnuz)) for rows in (m, n))
        scale_a, scale_b = (upload(np.ones(rows * k // 128, "f4")) for rows in (m, n // 128))
        out = upload(np.zeros(m * n, "f2"))
        arguments = struct.pack("<7Q32x3i", a, b, 0, scale_a, scale_b, 0, out, k, n, m)
        launch((folder / f"{name}.co").read_bytes(), name, arguments)
        compare(f"m={m}", out, np.full(m * n, k, "f2"))


if __name__ == "__main__":
    {"prefetch": prefetch, "race": race, "scales": scales}[sys.argv[1]](Path(sys.argv[2], "hsa/gfx942"))
