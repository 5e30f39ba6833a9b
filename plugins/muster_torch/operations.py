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


def total(a: Any) -> Any:
    return torch.sum(a, 0)
