"""A launcher's struct, as the `args` of one kernel."""

from collections.abc import Mapping

import muster
from muster import backends
from muster_aiter.tree import Kernel

#: A struct's fields, by their offsets.
Struct = Mapping[int, str]


def padded(*fields: str) -> Struct:
    """Most of AITER's structs give each field 16 bytes."""
    return {16 * index: field for index, field in enumerate(fields)}


def arguments(kernel: Kernel, struct: Struct) -> list[str]:
    """An argument for each parameter in the kernel's metadata.

    A family's kernels share one struct, but each declares its padding in its own way, and some declare only
    its start. A named parameter that the struct lacks gets no argument, so that `muster lint` reports it.
    """
    try:
        parameters = backends.parse_metadata(kernel.module.read_bytes(), "").labelled(kernel.symbol)
    except (OSError, KeyError, muster.MusterError):
        return list(struct.values())  # `muster lint` says what is wrong with the file.
    return [
        struct.get(parameter.offset, f"pad {parameter.size}")
        for parameter, label in parameters
        if parameter.offset in struct or label.name in ("", "pad")
    ]
