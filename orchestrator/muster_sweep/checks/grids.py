"""The launches of the device checker's kernels, each of which is a loop over items."""

from functools import cache

from muster import Device, Launch
from muster_sweep.checks.device_interface import BLOCK

ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))
_BLOCKS_PER_SM = 8


def grid_for(device: Device, items: int) -> tuple[Launch, int]:
    """A launch for a loop over items, and the number of its threads."""
    if device.target == "host":
        return ONE_THREAD, 1
    return _grid(min(-(-items // BLOCK) or 1, device.sm_count * _BLOCKS_PER_SM))


@cache
def _grid(blocks: int) -> tuple[Launch, int]:
    return Launch((blocks, 1, 1), (BLOCK, 1, 1)), blocks * BLOCK
