"""Shows, without Muster, the faults that `muster sweep --plugin torch` finds on a Hopper GPU.

python faults.py int-mm | grouped-mm | sparse-mm
"""

import sys

import torch


def int_mm() -> None:
    """The sizes meet every condition that `_int_mm` states."""
    a = torch.ones(17, 16, dtype=torch.int8, device="cuda")
    for n in (68_832, 68_824):
        try:
            out = torch._int_mm(a, torch.ones(n, 16, dtype=torch.int8, device="cuda").T)
            print(f"n = {n}: got {out[0, 0]}, expected 16")
        except RuntimeError as error:
            print(f"n = {n}: {str(error).partition(' when')[0]}")


def grouped_mm() -> None:
    """The output takes the place of a freed tensor, which then shows what was written."""
    a, b = torch.ones(1, 16).bfloat16().cuda(), torch.ones(1, 1, 16).bfloat16().cuda().mT
    ends = torch.tensor([1], dtype=torch.int32, device="cuda")
    freed = torch.full((16,), 7, dtype=torch.bfloat16, device="cuda")
    address = freed.data_ptr()
    del freed
    out = torch._grouped_mm(a, b, ends)
    size, is_there = out.untyped_storage().nbytes(), out.data_ptr() == address
    del out
    after = torch.empty(16, dtype=torch.bfloat16, device="cuda")
    assert is_there and after.data_ptr() == address
    print(f"the output has {size} bytes; memory that held 7s now holds {after.int().tolist()}")


def sparse_mm() -> None:
    """Run this under compute-sanitizer, with PYTORCH_NO_CUDA_MEMORY_CACHING=1."""
    m, n, k = map(int, sys.argv[2:] or (16, 8, 16))
    a = torch.tensor([1, 1, 0, 0]).repeat(m, k // 4).half().cuda()
    compressed = torch._cslt_compress(a)
    print(f"the compressed a has {compressed.untyped_storage().nbytes()} bytes", flush=True)
    out = torch._cslt_sparse_mm(compressed, torch.ones(n, k).half().cuda().T)
    print(f"got {out.cpu()[0, 0]}, expected {k // 2}")


if __name__ == "__main__":
    {"int-mm": int_mm, "grouped-mm": grouped_mm, "sparse-mm": sparse_mm}[sys.argv[1]]()
