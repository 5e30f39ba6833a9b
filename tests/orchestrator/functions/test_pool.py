"""The pool behind the allocator that GPU libraries get, on the host's memory."""

import ctypes

import pytest

from muster import OutOfMemory
from muster_host.context import HostContext
from muster_sweep.functions import native
from muster_sweep.functions.pool import Pool, StrayWrite


def test_allocations_are_aligned_poisoned_examined_and_used_again():
    pool = Pool(HostContext(), 256, 1 << 20)
    allocator = native.connect(pool, "MUSTER_TORCH_GPU")
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)(
        ("muster_allocate", allocator)
    )
    pool.poison = b"abcd"
    pointer, empty = allocate(6, 0, None), allocate(0, 0, None)
    assert (pointer + 256) % HostContext.page_size == 0
    assert empty not in (None, pointer)
    assert ctypes.string_at(pointer, 6) == b"abcdab"
    ctypes.memset(pointer, 0, 6)
    pool.settle()
    ctypes.memset(pointer, 0, 7)
    with pytest.raises(StrayWrite, match=r"1 byte\(s\) past the end of an array of 6 bytes"):
        pool.settle()
    allocator.muster_free(ctypes.c_void_p(pointer), 6, 0, None)
    pool.settle()
    assert allocate(8, 0, None) == pointer
    assert ctypes.string_at(pointer, 8) == b"abcdabcd"
    assert pool.take(1 << 20) is None
    with pytest.raises(OutOfMemory, match="limit"):
        pool.settle()
