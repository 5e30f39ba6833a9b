"""The launches of the device checker's kernels, each of which is a loop over items."""

from functools import cache

from msgspec import Struct

from muster import Device, Kernel, Launch
from muster_sweep.checks.c_structs import pack
from muster_sweep.checks.device_interface import BLOCK, Looping

ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))
_BLOCKS_PER_SM = 8


class KernelCall(Struct):
    kernel: Kernel
    launch: Launch
    parameters: bytes


class Grids:
    """Launches those kernels on one stream, each with a grid that suits its count of items."""

    def __init__(self, device: Device, stream: int) -> None:
        self._stream = stream
        self._most_blocks = 0 if device.target == "host" else device.sm_count * _BLOCKS_PER_SM

    def call(self, kernel: Kernel, items: int, params: Looping) -> KernelCall:
        launch, params.threads = _grid(min(-(-items // BLOCK) or 1, self._most_blocks))
        return KernelCall(kernel, launch, pack(params))

    def queue(self, call: KernelCall) -> None:
        call.kernel.launch(call.launch, call.parameters, self._stream)

    def launch(self, kernel: Kernel, items: int, params: Looping) -> None:
        self.queue(self.call(kernel, items, params))


@cache
def _grid(blocks: int) -> tuple[Launch, int]:
    """A launch, and the number of its threads. The host has no blocks."""
    return (Launch((blocks, 1, 1), (BLOCK, 1, 1)), blocks * BLOCK) if blocks else (ONE_THREAD, 1)
