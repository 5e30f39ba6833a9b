"""The faults that the sweeps show, without Muster. With TRITON_INTERPRET=1, Triton runs them on the CPU."""

import argparse
import ctypes
import mmap
import os
from importlib.util import find_spec
from pathlib import Path

import torch
import triton
import triton.language as tl
from sources import kernels

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, device=DEVICE).to(dtype)


def source(package, file):
    return kernels(Path(find_spec(package).submodule_search_locations[0], file))


def last(tensor):
    """On the CPU, a copy that ends at a page which cannot be read. A GPU needs compute-sanitizer instead."""
    if DEVICE != "cpu":
        return tensor
    size = triton.cdiv(tensor.nbytes, mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + size), mmap.PAGESIZE, 0)
    return memory[size - tensor.nbytes : size].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def torchao_even_k():
    """The wrapper drops the masks along k if k is even, and not only if it is a multiple of the tile's."""
    from torchao.kernel.intmm_triton import int8_mm_kernel_configs, int_scaled_matmul_kernel

    a, b = ones(64, 48, dtype=torch.int8)[:32], ones(64, 32, dtype=torch.int8)[:48]
    scales, out = ones(32, 1, dtype=torch.float32).expand(32, 32), ones(32, 32, dtype=torch.float32)
    int_scaled_matmul_kernel(a, b, scales, out, int8_mm_kernel_configs[0])
    print(f"got {out[0, 0]:g}, expected 48")


def torchao_partial_tile():
    """The scales of a's rows are read without a mask."""
    found = source("torchao", "prototype/blockwise_fp8_training/kernels.py")
    a, b, out = (
        ones(1, 128, dtype=torch.float8_e4m3fn),
        ones(128, 128, dtype=torch.float8_e4m3fn),
        ones(1, 128),
    )
    scale = ones(1, 1, dtype=torch.float32)
    tensors = [a, 128, 1, b, 1, 128, out, 128, 1, last(scale), 1, 1, scale, 1, 1]
    found.triton_fp8_gemm_1x128_128x128_kernel[1, 2](*tensors, 1, 128, 128, tl.float16, 64, 64, 128)
    print(f"got {out[0, 0]:g}, expected 128")


def layer_of_ones(n, k):
    """A layer whose weights are all 1, tuned to one of the autotuner's default choices."""
    from gemlite import GemLiteLinear, core

    layer = GemLiteLinear(W_nbits=4, group_size=128, in_features=k, out_features=n)
    layer.pack(ones(n, k, dtype=torch.uint8), ones(n, k // 128), 0 * ones(n, k // 128))
    config = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "SPLIT_K": 4, "GROUP_SIZE_M": 8}
    config |= {"A_load_order": 0, "num_warps": 4, "num_stages": 5}
    core.GEMLITE_TRITON_CONFIG_CACHE["GEMM_SPLITK"] = {str((8, n, k, 128, 8, 104)): config}
    return layer


def gemlite_partial_round():
    """Slices that lie past k read scales past the last, and multiply them by zeros."""
    layer = layer_of_ones(128, 896)
    layer.scales.data = torch.cat([layer.scales, torch.nan * ones(1, 128)])[:-1]
    print(f"got {layer(ones(8, 896))[0, 0]:g}, expected 896")


def gemlite_partial_n_tile():
    """The scales of b's columns are read without a mask."""
    layer = layer_of_ones(96, 512)
    layer.scales.data = last(layer.scales.data)
    print(f"got {layer(ones(8, 512))[0, 0]:g}, expected 512")


def vllm_large_batch():
    """With A_LARGE, a batch's offset is still computed in 32 bits. This runs the first tile of each batch."""
    kernel = source("vllm", "model_executor/determinism/batch_invariant.py").bmm_kernel
    m, n, k = 2**22, 16, 256
    memory = torch.empty(5, m, k, dtype=torch.float16, device=DEVICE)
    a, b, out = memory[2:], ones(3, k, n), torch.empty(3, m, n, dtype=torch.float16, device=DEVICE)
    a[:, :128], memory[0, :128] = 1, 7
    strides = [*a.stride(), *b.stride(), *out.stride()]
    kernel[3, 1](a, b, out, 3, m, n, k, *strides, 128, 32, 64, False, a.numel() > 2**31, False, False)
    print(f"got {out[2, 0, 0]:g}, expected 256; 2^32 elements before that matrix lie sevens")


def vllm_partial_k_tile():
    """The quantised experts' weights are read without a mask along k."""
    kernel = source("vllm", "model_executor/layers/fused_moe/fused_moe.py").fused_moe_kernel_gptq_awq
    n, k = 32, 96
    a, b, out, scales = ones(1, k), last(129 * ones(n, k, dtype=torch.uint8)), ones(1, n), ones(n, 3)
    tables = [torch.tensor(table, dtype=torch.int32, device=DEVICE) for table in ([0] + [1] * 15, [0], [16])]
    strides = [k, 1, n * k, 1, k, n, 1, 3 * n, 1, 3, 0, 0, 0]
    constants = [False, 32, 16, 32, 64, 1, 1, False, 1, tl.float16, False, False, True]
    kernel[(1,)](a, b, out, scales, None, None, *tables, n, k, 16, 1, *strides, *constants)
    print(f"got {out[0, 0]:g}, expected 96")


if __name__ == "__main__":
    faults = {
        name: show for name, show in globals().items() if name.startswith(("torchao", "gemlite", "vllm"))
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", nargs="+", choices=faults)
    for name in parser.parse_args().fault:
        print(f"{name}: ", end="", flush=True)
        faults[name]()
