"""Making a launch's surroundings on a GPU. docs/races.md says what each is for."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import count, cycle

from muster import Context, Device, Kernel, Launch, LaunchError, Unsupported
from muster.launch.launching import Enqueue, Surround
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Testbed, Workspace
from muster_sweep.checks.c_structs import array_of, pack, packer_of, size_of
from muster_sweep.checks.grids import ONE_THREAD
from muster_sweep.checks.memory import Arena, Window

#: Those in which a launch is on a non-blocking stream.
LATE = ("late", "released")
#: The neighbours that take turns, launch by launch: a kernel, its threads in a block, and the share of the
#: multiprocessors that get a block. With 128 threads, it finds room beside nearly any kernel.
_NEIGHBOURS = {
    "scheduler": (("multiply", 128, 1), ("multiply", 128, 1), ("multiply", 512, 1), ("multiply", 256, 1)),
    "memory": (
        *(("flood", 256, 1 / 3), ("gusts", 128, 1), ("clog", 128, 1)),
        *(("flood", 256, 1 / 3), ("flood", 32, 1), ("jam", 128, 1 / 3)),
    ),
}
#: The memory neighbours of a case with slices of k, whose blocks hand data to each other.
_BESIDE_SLICES = (
    *(("flood", 256, 1 / 3), ("jam", 128, 1 / 3), ("jams", 128, 1 / 3), ("flood", 256, 1 / 6)),
    *(("jam", 128, 1 / 3), ("jams", 128, 1 / 3), ("gusts", 128, 1)),
)
_KERNELS = ("stale", "await", "measure", "multiply", "gusts", "flood", "clog", "jam", "jams", "flip")
#: The bytes that shared memory holds, launch by launch. A product keeps NaN, and a maximum a large value.
_POISONS = (0xFF, 0x7B, 0xFF, 0xFF, 0x7B)
#: Nanoseconds by which inputs are late. That must outlast the host's part of a native or a Python step.
_DELAY, _PYTHON_DELAY = 300_000, 3_000_000
_pack_neighbour = packer_of(interface.NeighbourParams)


class Surroundings:
    def __init__(self, context: Context, device: Device, binary: str, stream: int) -> None:
        """`binary` is the device checker's. Neighbours and late launches get `stream`, a non-blocking one."""
        self._context, self._sm_count, self.stream = context, device.sm_count, stream
        self._kernels: dict[str, Kernel] = {}
        for name in _KERNELS:
            self._kernels[name] = context.load(binary, f"muster_{name}")
            self._kernels[name].prefer_shared_memory()
        self._meeting = Arena(context).hold(size := size_of(interface.Meeting))
        context.write(self._meeting, bytes(size))
        self._launches = count(1)

    @cached_property
    def _flooded(self) -> int:
        size = 4 * interface.FLOODED_WORDS
        self._context.commit(address := self._context.reserve(size), size)
        return address

    def of(self, testbed: Testbed, workspace: Workspace | None, is_python: bool) -> Surround:
        """What puts each step of a case in its surroundings. Raises OutOfMemory."""
        name, stream = testbed.case.surroundings, testbed.values["stream"]
        if name == "idle":
            return self._when_idle
        if name in LATE:
            windows = list(dict.fromkeys(buffer.window for buffer in testbed.buffers.values()))
            windows += [buffer.window for buffer in (workspace, *testbed.prepared.values()) if buffer]
            return self._late(windows, stream, _PYTHON_DELAY if is_python else _DELAY, name == "released")
        spoil = self._spoiling(stream)
        if name in _NEIGHBOURS:
            return self._beside(name, testbed.case.split_k > 1, spoil, stream)

        def surround(run: Enqueue) -> None:
            spoil()
            try:
                run()
            except LaunchError as error:
                if name == "stale":
                    raise
                raise Unsupported(f"it refuses operands in the host's memory: {error}") from None

        return surround

    def _spoiling(self, stream: int) -> Enqueue:
        """Each block takes all of a multiprocessor's shared memory, so that every one gets a block."""
        size, kernel = self._context.most_shared, self._kernels["stale"]
        launch = Launch((self._sm_count, 1, 1), (interface.BLOCK, 1, 1), size)
        words = (int.from_bytes(bytes([byte]) * 8) for byte in _POISONS)
        params = cycle([pack(interface.StaleParams(words=size // 8, bits=bits)) for bits in words])
        return lambda: kernel.launch(launch, next(params), stream)

    def _when_idle(self, run: Enqueue) -> None:
        self._context.synchronize()
        try:
            run()
        finally:
            self._context.synchronize()

    def _beside(self, name: str, has_slices: bool, spoil: Enqueue, stream: int) -> Surround:
        turns, kernels, flooded = count(), self._kernels, self._flooded if name == "memory" else 0
        neighbours = [
            (kernels[kernel], Launch((math.ceil(self._sm_count * share), 1, 1), (threads, 1, 1)))
            for kernel, threads, share in (_BESIDE_SLICES if has_slices and flooded else _NEIGHBOURS[name])
        ]

        def surround(run: Enqueue) -> None:
            turn, launch = next(turns), next(self._launches) % 2**31
            neighbour, grid = neighbours[turn % len(neighbours)]
            params = _pack_neighbour(self._meeting, flooded, launch, turn == 0, grid.grid[0])
            spoil()
            self._context.order(stream, self.stream)
            neighbour.launch(grid, params, self.stream)
            kernels["await"].launch(ONE_THREAD, params, stream)
            try:
                run()
            finally:
                kernels["measure"].launch(ONE_THREAD, params, stream)

        return surround

    def _late(self, windows: Sequence[Window], stream: int, delay: int, releases: bool) -> Surround:
        """The buffers hold their own bits only from the step's place in `self.stream` until the next."""
        launch = Launch((-(-self._sm_count // 4), 1, 1), (interface.BLOCK, 1, 1))
        described = [
            pack(
                interface.DeviceWindow(
                    live=w.address, image=0, words=w.size // 8, span=w.span // 8, gap=w.gap // 8
                )
            )
            for w in windows[: interface.MAX_FLIPPED]
        ]

        def flip(on: int, wait: int = 0) -> None:
            params = interface.FlipParams(
                threads=launch.grid[0] * interface.BLOCK,
                wait=wait,
                releases=releases and wait > 0,
                count=len(described),
                windows=array_of(described),
            )
            self._kernels["flip"].launch(launch, pack(params), on)

        def surround(run: Enqueue) -> None:
            flip(stream)
            self._context.synchronize()
            flip(self.stream, delay)
            try:
                run()
            finally:
                flip(self.stream)
                self._context.synchronize()
                flip(stream)

        return surround
