"""The calls that the instances make. Only an executor imports this."""

from typing import Any

import torch


def mm(a: Any, b: Any) -> Any:
    return torch.mm(a, b)


def bmm(a: Any, b: Any) -> Any:
    return torch.bmm(a, b)


def addmm(a: Any, b: Any, d0: Any, alpha: float, beta: float) -> Any:
    return torch.addmm(d0, a, b, alpha=alpha, beta=beta)


def linear(a: Any, b: Any, d0: Any) -> Any:
    return torch.nn.functional.linear(a, b.T, d0)


def linear_relu(a: Any, b: Any, d0: Any) -> Any:
    return torch._addmm_activation(d0, a, b)


def int_mm(a: Any, b: Any) -> Any:
    return torch._int_mm(a, b)


def int8_weight_mm(a: Any, b: Any, d0: Any) -> Any:
    return torch._weight_int8pack_mm(a, b.T, d0)


def scaled_mm(a: Any, b: Any, d0: Any, d1: Any, fast: bool) -> Any:
    return torch._scaled_mm(a, b, d0, d1[None], out_dtype=torch.bfloat16, use_fast_accum=bool(fast))


def blockwise_mm(a: Any, b: Any, scale_a: Any, scale_b: Any) -> Any:
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16)


def pack_int4(b: Any, scale_b: Any, offset_b: Any, inner_tiles: int) -> dict[str, Any]:
    """PyTorch's own packers. The CPU's takes an int32 for each value, and CUDA's the high nibble first."""
    first, second = b.T & 15, b.T >> 4
    if b.is_cuda:
        weights = torch._convert_weight_to_int4pack((first << 4 | second).contiguous(), inner_tiles)
    else:
        values = torch.stack((first, second), -1).flatten(1).int()
        weights = torch._convert_weight_to_int4pack_for_cpu(values, inner_tiles)
    return {"weights": weights, "scales": torch.stack((scale_b, offset_b), -1)}


def int4_weight_mm(a: Any, weights: Any, scales: Any, n: int, block_k: int, inner_tiles: int) -> Any:
    scales = scales.view(a.dtype).view(-1, n, 2)
    if a.is_cuda:
        weights = weights.view(torch.int32).view(n // 8, -1, 32, inner_tiles // 2)
        return torch._weight_int4pack_mm(a, weights, block_k, scales)
    return torch._weight_int4pack_mm_for_cpu(a, weights.view(n, -1), block_k, scales)


def sparse_mm(a: Any, b: Any) -> Any:
    """It compresses at each call, since only cuSPARSELt knows the size that `buffers` would need."""
    out_dtype = torch.int32 if a.dtype == torch.int8 else None
    return torch._cslt_sparse_mm(torch._cslt_compress(a), b, out_dtype=out_dtype)


def grouped_mm(a: Any, b: Any, group_ends: Any) -> Any:
    return torch._grouped_mm(a, b, group_ends)


def scaled_grouped_mm(a: Any, b: Any, d0: Any, d1: Any, group_ends: Any, fast: bool) -> Any:
    return torch._scaled_grouped_mm(a, b, d0[:, 0], d1, group_ends, use_fast_accum=bool(fast))


def reduce_sum(a: Any, dim: int) -> Any:
    return torch.sum(a, dim)


def reduce_mean(a: Any, dim: int) -> Any:
    return torch.mean(a, dim)


def reduce_norm2(a: Any, dim: int) -> Any:
    return torch.linalg.vector_norm(a, 2, dim)


def reduce_amax(a: Any, dim: int) -> Any:
    return torch.linalg.vector_norm(a, torch.inf, dim)


def reduce_max(a: Any, dim: int) -> Any:
    return torch.amax(a, dim)


def reduce_min(a: Any, dim: int) -> Any:
    return torch.amin(a, dim)


def reduce_argmax(a: Any, dim: int) -> Any:
    return torch.argmax(a, dim).int()


def reduce_argmin(a: Any, dim: int) -> Any:
    return torch.argmin(a, dim).int()


def max_indexed(a: Any) -> Any:
    values, indices = torch.max(a, 0)
    return values, indices.int()
