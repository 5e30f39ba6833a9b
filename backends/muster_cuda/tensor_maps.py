"""Encoding tensor maps. cuda-python's own conversions would take longer than the launch."""

import ctypes
from collections.abc import Callable

from cuda.bindings import driver as cu

import muster
from muster.model.tensor_maps import CHOICES, DTYPES, TensorMap
from muster_cuda.discovery import library
from muster_cuda.driver import failure

_SIZE = 128
_DTYPES = {name: number for number, name in enumerate(DTYPES)}


def encoder(described: TensorMap) -> Callable[[int], bytes]:
    """A function from an address to the bytes of this map, moved there. Both raise Unsupported."""
    room = ctypes.create_string_buffer(2 * _SIZE)
    encoded = (ctypes.c_char * _SIZE).from_buffer(room, -ctypes.addressof(room) % _SIZE)
    driver, rank = library(), len(described.dims)
    wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    status = driver.cuTensorMapEncodeTiled(
        encoded,
        _DTYPES[described.dtype],
        rank,
        ctypes.c_void_p(described.address),
        *(wide(*described.dims), wide(*described.strides)),
        *(narrow(*described.box), narrow(*described.element_strides)),
        *(choices.index(getattr(described, name)) for name, choices in CHOICES.items()),
    )

    def refusal(status: int) -> muster.MusterError:
        error = failure(cu.CUresult(status), muster.Unsupported)
        return type(error)(f"the driver refused {described}: {error}")

    if status:
        raise refusal(status)
    replace, pointer = driver.cuTensorMapReplaceAddress, ctypes.c_void_p(described.address)

    def encode(address: int) -> bytes:
        if address != pointer.value:
            pointer.value = address
            if status := replace(encoded, pointer):
                pointer.value = None
                raise refusal(status)
        return encoded.raw

    return encode
