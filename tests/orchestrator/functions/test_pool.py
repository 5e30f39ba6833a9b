"""The pools behind the libraries' allocators. A GPU's pool runs here on the host's memory."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster import OutOfMemory
from muster_host.context import HostContext
from muster_sweep.functions.device_pool import DevicePool
from muster_sweep.functions.host_pool import HostPool
from muster_sweep.functions.pool import StrayWrite

each_pool = pytest.mark.parametrize("kind", [HostPool, DevicePool])


@each_pool
def test_allocations_are_aligned_poisoned_examined_and_used_again(kind):
    pool = kind(HostContext(), 1 << 20)
    pool.configure(b"abcd", is_fenced=True)
    pointer, empty = pool.take(6), pool.take(0)
    assert (pointer + pool.alignment) % HostContext.page_size == 0
    assert empty not in (None, pointer)
    assert [pool.holds(pointer + offset) for offset in (-1, 0, 5, 6)] == [False, True, True, False]
    assert ctypes.string_at(pointer, 6) == b"abcdab"
    ctypes.memset(pointer, 0, 6)
    pool.settle()
    ctypes.memset(pointer, 0, 7)
    with pytest.raises(StrayWrite, match=r"1 byte\(s\) past the end of an array of 6 bytes"):
        pool.settle()
    pool.give_back(pointer)
    pool.settle()
    assert pool.take(8) == pointer
    assert ctypes.string_at(pointer, 8) == b"abcdabcd"
    assert pool.take(1 << 20) is None
    with pytest.raises(OutOfMemory, match="limit"):
        pool.settle()


@each_pool
@pytest.mark.parametrize(
    ("start", "size", "sign"),
    [
        (-256, 1, r"256 byte\(s\) before the start"),
        (-256, 256, r"256 byte\(s\) before the start"),
        (5000, 3, r"4,903 byte\(s\) past the end"),
    ],
)
def test_a_write_beside_another_threads_freed_allocation_is_found(kind, start, size, sign):
    pool = kind(HostContext(), 1 << 30)
    pool.configure(b"abcdefgh", is_fenced=False)
    with ThreadPoolExecutor(1) as thread:
        pointer = thread.submit(pool.take, 100).result()
    assert ctypes.string_at(pointer + 96, 12) == b"abcdefghabcd"
    ctypes.memset(pointer + start, 0, size)
    pool.give_back(pointer)
    with pytest.raises(StrayWrite, match=sign):
        pool.settle()
    pool.settle()


def test_allocating_waits_for_the_device_only_to_stay_within_the_limit():
    class Counting(HostContext):
        waits = 0

        def synchronize(self):
            self.waits += 1

    pool = DevicePool(context := Counting(), 200 * HostContext.page_size)
    for _ in range(200):
        pool.give_back(pool.take(1))
    assert context.waits == 0
    assert pool.take(1)
    assert context.waits == 1
