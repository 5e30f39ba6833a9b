"""Starting XLA so that each of its buffers is one allocation from the pool."""

import os
from pathlib import Path
from typing import Any

import jax
import jaxlib

from muster import Device, LoadError
from muster_sweep.functions import native
from muster_sweep.functions.libraries.for_numpy import allocate_from
from muster_sweep.functions.pool import Pool

#: XLA would otherwise pack a program's intermediate arrays into one buffer, with no fence between them.
_ONE_ARRAY_TO_A_BUFFER = "--xla_multiheap_size_constraint_per_heap=1"


def open_device(device: Device, pool: Pool) -> Any:
    """JAX's own name for a device. Raises LoadError."""
    if not (flags := os.environ.get("XLA_FLAGS", "")).endswith(_ONE_ARRAY_TO_A_BUFFER):
        os.environ["XLA_FLAGS"] = f"{flags} {_ONE_ARRAY_TO_A_BUFFER}".strip()
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":  # With that flag, XLA warns of every array.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
        jax.config.update("jax_logging_level", "ERROR")
    # JAX would otherwise take three quarters of a GPU, which it shares with the caller and the buffers.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if device.backend == "cuda":
        os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
    # No work may be left to read a case's buffers once the function has returned or raised.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        own = jax.devices("cpu" if device.target == "host" else "gpu")[device.index]
    except RuntimeError as error:
        raise LoadError(f"JAX cannot use {device}: {error}") from None
    if device.target == "host":
        native.load("xla").muster_install_on_host(pool.interface, bytes(Path(jaxlib.__file__).parent) + b"/")
        allocate_from(pool)
    elif device.backend == "cuda":
        native.load("xla").muster_install_on_gpu(pool.interface, b"xla_cuda_plugin", device.index)
    return own
