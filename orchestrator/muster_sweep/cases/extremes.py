"""Problems in which an index, an offset or a count of tiles outgrows 8, 16, 24 or 32 bits."""

import math
from collections.abc import Iterator

from muster import Device
from muster.model.tensors import Role, Tensor
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.periods import periods_of

#: The most that a size can be, where it is a signed 32-bit integer.
_LARGEST_SIZE = 2**31 - 1
#: A really large operand has this many planes, if it has any, and lines of about this length.
_PLANES, _LINE = 67, 4099
#: The share of a device's memory that a really large problem is expected to get.
_MEMORY_SHARE = 0.7


def thin(m: int = 1, n: int = 1, k: int = 1, batch: int = 1) -> Candidate:
    return Candidate(m, n, k, batch, probe="periodic", padding="none", place="end")


def common_extremes(contract: DataContract) -> Iterator[Candidate]:
    """Those that do not depend on a tile."""
    parameters = contract.parameters
    if any(name.startswith("ld_") for name in parameters):
        yield from (Candidate(5, 6, 7, padding="huge_ld"), Candidate(4, 4, 35, padding="huge_ld"))
        yield Candidate(9, 10, 1, padding="huge_ld")
    if any(name.startswith("stride_") for name in parameters):
        yield from (Candidate(5, 6, 7, batch, padding="huge_stride") for batch in (4, 1))
    yield from (Candidate(35, 37, 33, place="straddle"), Candidate(64, 64, 64, batch=2, place="straddle"))
    yield thin(17, 19, 32_768 + 11)
    if not contract.computation.reduction.adds:  # The extreme's index outgrows 16 bits.
        yield thin(2, 4, 70_001)
    yield from (thin(m=2**21 + 67), thin(n=2**21 + 67))
    if "batch" in parameters:
        yield from (thin(2, 3, 2, batch=65_537), thin(k=1025, batch=65_537))


def tile_extremes(contract: DataContract, tm: int, tn: int, tk: int) -> Iterator[Candidate]:
    if "split_k" in contract.parameters:
        yield from (Candidate(3, 5, 260 * tk + 1, split_k=split_k) for split_k in (256, 257))
    yield thin(18 * tm + 1, 16 * tn + 2, 2)
    for rows, columns in ((65_537, 1), (1, 65_537)):
        if (rows - 1) * tm + (columns - 1) * tn > 2**21:
            yield thin((rows - 1) * tm + 1, (columns - 1) * tn + 1)


def really_large(contract: DataContract, device: Device, tm: int, tn: int) -> Iterator[Candidate]:
    """For the deep level: a very long sum, over 2^24 tiles, and each operand with over 2^32 elements.

    An operand that the device cannot hold at that size also gets the largest of 2^31 elements and 2^32
    bytes that it can.
    """
    computation = contract.computation
    yield thin(k=2**22 + 67)
    if not periods_of(computation):  # The checkers could not hold the limits of the others.
        return
    for m, n in ((2**24 * tm + 1, 1), (1, 2**24 * tn + 1)):
        if max(m, n) <= _LARGEST_SIZE:
            yield thin(m, n)
    for tensor in (*computation.factors, computation.output):
        sizes = (2**32, 2**31, min(2**35 // tensor.dtype.bits, 2**31))
        fitting = (size for size in sizes if _bytes(contract, tensor, size) < device.memory * _MEMORY_SHARE)
        for elements in dict.fromkeys((next(fitting, 2**32), 2**32)):
            for batch in (1, _PLANES) if "batch" in contract.parameters else (1,):
                yield thin(**_sizes(computation.indices(tensor), elements * 33 // 32 // batch), batch=batch)


def _bytes(contract: DataContract, tensor: Tensor, elements: int) -> int:
    """Of all the tensors that are as large as this one."""
    computation = contract.computation
    alike = (t for t in computation.tensors if set(t.axes) >= set(tensor.axes) - {"1"})
    return sum(t.bytes_of(elements) for t in alike if t.name != contract.alias or t.role is Role.output)


def _sizes(indices: str, elements: int) -> dict[str, int]:
    """k stays short, since a sum does not repeat. The other sizes share the rest."""
    sizes = {"k": _LINE if len(indices) == 2 else 3} if "k" in indices and len(indices) > 1 else {}
    others = [index for index in indices if index not in sizes]
    side = math.ceil((elements / sizes.get("k", 1)) ** (1 / len(others)))
    return sizes | {index: (side | 1) + 2 * place for place, index in enumerate(others)}
