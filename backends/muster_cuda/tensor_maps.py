"""Encoding tensor maps. cuda-python's own conversions would take longer than the launch."""

import ctypes
from collections.abc import Callable

from cuda.bindings import driver as cu

import muster
from muster.backends import TensorMap
from muster_cuda.discovery import library
from muster_cuda.driver import failure

_SIZE = 128
# These are in the order of the driver's enumerations.
DTYPES = ("u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f64", "bf16", "f32_ftz", "tf32", "tf32_ftz")
INTERLEAVES = (0, 16, 32)
SWIZZLES = (0, 32, 64, 128)
L2_PROMOTIONS = (0, 64, 128, 256)
FILLS = ("zero", "nan")


def encoder(described: TensorMap) -> Callable[[int], bytes]:
    """A function that encodes this map with another address in place of its own. Both raise Unsupported."""
    room = ctypes.create_string_buffer(2 * _SIZE)
    encoded = (ctypes.c_char * _SIZE).from_buffer(room, -ctypes.addressof(room) % _SIZE)
    driver, rank = library(), len(described.dims)
    wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    status = driver.cuTensorMapEncodeTiled(
        encoded,
        DTYPES.index(described.dtype),
        rank,
        ctypes.c_void_p(described.address),
        *(wide(*described.dims), wide(*described.strides)),
        *(narrow(*described.box), narrow(*described.element_strides)),
        INTERLEAVES.index(described.interleave),
        SWIZZLES.index(described.swizzle),
        L2_PROMOTIONS.index(described.l2_promotion),
        FILLS.index(described.fill),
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
