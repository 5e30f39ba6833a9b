"""PyTorch's global settings that decide results, each with a way to read it and a way to write it."""

import sys
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

import torch

Setting = tuple[str, Callable[[], Any], Callable[[Any], object]]
#: A precision that is not set follows its backend's, and that follows the generic one. So those come first.
_PRECISIONS = [("generic", "all")] + [
    (backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")
]
#: For each of these, torch._C has `_get_NAME` and `_set_NAME`.
_FLAGS = (
    *("mkldnn_enabled", "mkldnn_deterministic", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"),
    *("cublas_allow_fp16_accumulation", "blas_preferred_backend", "deterministic_fill_uninitialized_memory"),
)
_INDUCTOR = "torch._inductor.config"


def read() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # PyTorch 2.9 deprecates the older API for TF32.
        return {name: get() for name, get, _ in _settings()}


def write(settings: dict[str, Any]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for name, get, put in _settings():
            if get() != settings[name]:
                put(settings[name])
    torch.clear_autocast_cache()


def _settings() -> Iterator[Setting]:
    """In the order in which to write them: the older API for TF32 overwrites the newer one's values."""
    core: Any = torch._C
    yield "float32_matmul_precision", _matmul_precision, torch.set_float32_matmul_precision
    yield "cudnn_allow_tf32", _cudnn_allows_tf32, core._set_cudnn_allow_tf32
    for key in _PRECISIONS:
        get, put = core._get_fp32_precision_getter, core._set_fp32_precision_setter
        yield ".".join(key), partial(get, *key), partial(put, *key)
    for name in _FLAGS:
        yield name, getattr(core, f"_get_{name}"), getattr(core, f"_set_{name}")
    for name in ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"):
        # From PyTorch 2.10 on, the value is a pair, of which the attribute reads only the first.
        yield name, getattr(core, f"_get_cublas_{name}"), partial(setattr, torch.backends.cuda.matmul, name)
    for device in ("cpu", "cuda"):
        get, put = partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
        yield f"{device}_autocast", get, put
        get, put = partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
        yield f"{device}_autocast_dtype", get, put
    yield (
        "deterministic",
        lambda: (core._get_deterministic_algorithms(), core._get_deterministic_algorithms_warn_only()),
        lambda modes: torch.use_deterministic_algorithms(modes[0], warn_only=modes[1]),
    )
    yield (
        "default_device",
        lambda: torch.empty(0).device.type,  # In PyTorch 2.9, get_default_device raises once it is reset.
        lambda kind: torch.set_default_device(None if kind == "cpu" else kind),
    )
    yield "default_dtype", torch.get_default_dtype, torch.set_default_dtype
    yield "grad", torch.is_grad_enabled, torch.set_grad_enabled
    yield "threads", torch.get_num_threads, torch.set_num_threads
    yield "inductor", _inductor_options, _set_inductor_options


def _matmul_precision() -> str:
    """The older API's value. Its readers raise where that disagrees with the newer one's."""
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:
        matmul = torch.backends.cuda.matmul
        try:
            return "high" if matmul.allow_tf32 else "highest"
        except RuntimeError:
            return "highest" if matmul.fp32_precision == "tf32" else "high"


def _cudnn_allows_tf32() -> bool:
    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:  # The newer API has been used, which leaves this at its default.
        return True


def _inductor_options() -> dict[str, Any]:
    """Those that are not at their defaults. Inductor sets the two that are left out as it compiles."""
    if not (config := sys.modules.get(_INDUCTOR)):
        return {}
    options = config._get_dict(ignored_keys=["compile_threads", "rocm.ck_dir"], skip_default=True)
    return {name: value for name, value in options.items() if value != config._config[name].default}


def _set_inductor_options(options: dict[str, Any]) -> None:
    config = import_module(_INDUCTOR)
    for name in _inductor_options().keys() | options.keys():
        setattr(config, name, options.get(name, deepcopy(config._config[name].default)))
    torch.compiler.reset()  # What has been compiled under other options would be used again.
