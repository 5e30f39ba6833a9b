"""The device checker: fills, references and compares on the device, with no wait between launches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from muster import Backend, Context, Device, Kernel, Source
from muster.builds.compiled import compile_cached
from muster.launch.native import NativeCall, kernel_call
from muster.model import operations
from muster.model.computation import Computation
from muster_sweep.cases.visibility import operand_count
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed, Workspace
from muster_sweep.checks.c_structs import Packed, array_of, pack, packer_of, size_of, unpack
from muster_sweep.checks.checker import SLOTS, Flags, Repeat
from muster_sweep.checks.device_records import instructions_of
from muster_sweep.checks.device_reference import DeviceReference, Prepared
from muster_sweep.checks.grids import Grids, KernelCall
from muster_sweep.checks.memory import Arena
from muster_sweep.checks.native_loop import NativeLoop
from muster_sweep.checks.repetitions import core_testbed, repetition_of

_SLOT_SIZE = size_of(interface.Slot)
#: `check` runs for every launch, so it does not look this up.
_pack_launch = packer_of(interface.CheckedLaunch)
_LAUNCH_START = size_of(interface.Looping)
_LAUNCH_END = _LAUNCH_START + size_of(interface.CheckedLaunch)
_NO_WORKSPACE = pack(interface.DeviceWorkspace(live=0, words=0, start=0, end=0, byte=0))
#: A GPU has a thread for each word of a periodic window up to this size. Past it, each takes several.
_MOST_IN_SINGLE_WORDS, _LONG_RUN = 1 << 19, 4
#: These are no operations, which each replace their operands with one result.
_STACK_CHANGE = {"const": 1, "load": 1, "dup": 1, "keep": -1}


def checker_source() -> Source:
    """The generated header travels as a macro. It is thus part of the build's key, and no file holds it."""
    path = Path(__file__).with_name("device") / "checker.cpp"
    return Source(str(path), (("GENERATED_HEADER", " ".join(interface.header().split())),))


def build_checker(backend: Backend, device: Device) -> str:
    """The checker's binary for a device, from the cache. Raises Unavailable or BuildError."""
    return str(compile_cached(checker_source(), backend.compiler(device.target).for_devices([device.target])))


@lru_cache(maxsize=4096)
def handles(computation: Computation) -> bool:
    """Plugins' own operations, and whatever is past a limit here, are left to the NumPy checker."""
    programs = [instructions_of(computation, output, beta=1) for output in computation.outputs]
    changes = ((_STACK_CHANGE.get(name) or 1 - operand_count(name) for name, _ in own) for own in programs)
    return (
        computation.operation.formula in [known.formula for known in operations.BUILT_IN.values()]
        and max(map(len, programs)) <= interface.MAX_INSTRUCTIONS
        and all(depth <= interface.MAX_STACK for own in changes for depth in accumulate(own))
    )


@lru_cache(maxsize=256)
def _workspace(workspace: Workspace) -> Packed[interface.DeviceWorkspace]:
    window = workspace.window
    described = interface.DeviceWorkspace(
        live=window.address,
        words=window.size // 8,
        start=window.lead,
        end=window.lead + workspace.size,
        byte=workspace.byte,
    )
    return pack(described)


class DeviceChecker:
    def __init__(
        self, context: Context, device: Device, binary: str, stream: int, progress: int, kept: int = 0
    ) -> None:
        """`progress` is the device's address for the serial number of the last finished launch.

        Up to `kept` bytes of one problem's products are kept, for later testbeds with the same factors.
        """
        self._context, self._binary, self._progress = context, binary, progress
        self._grids, self._is_host = Grids(device, stream), device.target == "host"
        self._reference = DeviceReference(context, self._grids, binary, kept)
        self._poison_kernel = context.load(binary, "muster_poison")
        self._keep_kernel = context.load(binary, "muster_keep")
        self._guard_kernel = context.load(binary, "muster_guard")
        self._check_kernel = context.load(binary, "muster_check")
        self._repeat_kernel = context.load(binary, "muster_repeat")
        self._periodic_kernel = context.load(binary, "muster_check_periodic")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._slots = self._arenas["slots"].hold(SLOTS * _SLOT_SIZE)
        context.write(self._slots, bytes(SLOTS * _SLOT_SIZE))
        #: The check of the present testbed, and its parameters before and after those of the launch.
        self._check: KernelCall
        self._around: tuple[bytes, bytes]
        #: The prepared buffers, which it does not look after, by their numbers in `Flags.changed`.
        self._others: dict[int, interface.DeviceWindow] = {}
        #: The present testbed's outputs, with the limits of each number in their windows or in their core.
        self.outputs: list[interface.Output] = []

    def prepare(self, testbed: Testbed) -> None:
        self._testbed, self._others = testbed, {}
        self._check = (self._prepare_periodic if testbed.core else self._prepare_whole)(testbed)
        self._around = self._check.parameters[:_LAUNCH_START], self._check.parameters[_LAUNCH_END:]

    def _take_outputs(self, prepared: Prepared) -> None:
        self.outputs = prepared.outputs
        for index in range(len(self.outputs) if self._testbed.case.repeats > 1 else 0):
            name = self._testbed.guarded[index]
            room = self._arenas[f"remembered {name}"].hold(self._testbed.buffers[name].window.size)
            self.outputs[index] = replace(self.outputs[index], remembered=room)

    def _prepare_whole(self, testbed: Testbed) -> KernelCall:
        self._take_outputs(prepared := self._reference.prepare(testbed))
        buffers = interface.Guarded(
            output_count=len(self.outputs),
            outputs=array_of(map(pack, self.outputs)),
            count=len(prepared.windows),
            windows=array_of(map(pack, prepared.windows)),
        )
        words = max([window.words for window in prepared.windows])
        return self._grids.call(
            self._check_kernel, words, interface.CheckParams(launch=Packed(), buffers=pack(buffers))
        )

    def _prepare_periodic(self, testbed: Testbed) -> KernelCall:
        core = core_testbed(testbed, lambda name, size: self._arenas[f"core of {name}"].hold(size))
        self._take_outputs(prepared := self._reference.prepare(core))
        repetitions = [
            repetition_of(
                buffer := testbed.buffers[name],
                core.buffers[name].geometry,
                window.image,
                self._run_for(buffer),
            )
            for name, window in zip(testbed.guarded, prepared.windows, strict=True)
        ]
        words = prepared.windows[0].words
        buffers = interface.PeriodicGuarded(
            output=pack(self.outputs[0]),
            accepted=self._arenas["accepted"].hold(words * 8),
            accepted_words=words,
            count=len(repetitions),
            windows=array_of(map(pack, repetitions)),
        )
        runs, packed = sum([-(-each.words // each.run) for each in repetitions]), pack(buffers)
        self._grids.launch(self._repeat_kernel, max(runs, words), interface.RepeatParams(buffers=packed))
        return self._grids.call(
            self._periodic_kernel, runs, interface.PeriodicCheckParams(launch=Packed(), buffers=packed)
        )

    def _run_for(self, buffer: Buffer) -> int:
        """The words of a periodic window that a thread takes in one go."""
        if self._is_host:
            return 1 << 40
        return _LONG_RUN if buffer.window.size > _MOST_IN_SINGLE_WORDS else 1

    def _poisoning(self, workspace: Workspace) -> KernelCall:
        words, described = workspace.window.size // 8, _workspace(workspace)
        return self._grids.call(self._poison_kernel, words, interface.PoisonParams(workspace=described))

    def poison_workspace(self, workspace: Workspace) -> None:
        self._grids.queue(self._poisoning(workspace))

    def keep_prepared(self, slot: int, workspace: Workspace | None) -> None:
        first = len(self._testbed.guarded)
        if workspace:
            (call,) = self._guarding(slot, {first: self._kept("workspace", workspace)})
            self._grids.queue(call)
        for index, (name, buffer) in enumerate(self._testbed.prepared.items(), first + 1):
            self._others[index] = self._kept(name, buffer)

    def _kept(self, name: str, buffer: Workspace) -> interface.DeviceWindow:
        address, words = buffer.window.address, buffer.window.size // 8
        image = self._arenas[f"image of {name}"].hold(words * 8)
        self._grids.launch(
            self._keep_kernel, words, interface.KeepParams(prepared=_workspace(buffer), image=image)
        )
        return interface.DeviceWindow(live=address, image=image, words=words, span=words, gap=0)

    def _guarding(self, slot: int, windows: Mapping[int, interface.DeviceWindow]) -> Iterator[KernelCall]:
        for index, window in windows.items():
            params = interface.GuardParams(
                slot=self._slots + slot * _SLOT_SIZE, buffer=index, window=pack(window)
            )
            yield self._grids.call(self._guard_kernel, window.words, params)

    def _checking(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> KernelCall:
        described = _workspace(workspace) if workspace else _NO_WORKSPACE
        launch = _pack_launch(self._slots + slot * _SLOT_SIZE, serial, self._progress, repeat, described)
        return KernelCall(self._check.kernel, self._check.launch, launch.join(self._around))

    def check(self, slot: int, serial: int, repeat: Repeat, workspace: Workspace | None) -> None:
        self._grids.queue(self._checking(slot, serial, repeat, workspace))
        for call in self._guarding(slot, self._others) if self._others else ():
            self._grids.queue(call)

    def looping(
        self, calls: list[NativeCall], workspace: Workspace | None, repeats: int, slot: int, serial: int
    ) -> NativeLoop:
        """On the host, a loop in which each round makes an instance's calls and checks them."""
        before = [self._poisoning(workspace)] if workspace else []
        after = [self._checking(slot, serial, Repeat.ignore, workspace), *self._guarding(slot, self._others)]
        first, last = (
            [kernel_call(c.kernel, c.launch, c.parameters) for c in own] for own in (before, after)
        )
        return NativeLoop(self._loop_kernel, [*first, *calls, *last], repeats)

    @cached_property
    def _loop_kernel(self) -> Kernel:
        return self._context.load(self._binary, "muster_loop")

    def collect(self, count: int) -> dict[int, Flags]:
        clean = bytes(count * _SLOT_SIZE)
        data = self._context.read(self._slots, len(clean))
        if data == clean:
            return {}
        self._context.write(self._slots, clean)
        slots = (data[start : start + _SLOT_SIZE] for start in range(0, len(data), _SLOT_SIZE))
        return {index: _flags(unpack(interface.Slot, slot)) for index, slot in enumerate(slots) if any(slot)}


def _flags(slot: interface.Slot) -> Flags:
    def restored(entry: int) -> int:
        return entry ^ (2**64 - 1)

    position = actual = 0
    for piece in (slot.wrong_high, slot.wrong_middle, slot.wrong_low):
        position, bits = divmod(restored(piece), 2**interface.PIECE_BITS)
        actual = actual << interface.PIECE_BITS | bits
    return Flags(
        judged=not slot.unjudged,
        count=slot.count,
        wrong=position if slot.count else None,
        actual=actual if slot.count else 0,
        unwritten=restored(slot.unwritten) if slot.unwritten else None,
        changed=divmod(restored(slot.changed), 2**interface.HALF_BYTE_BITS) if slot.changed else None,
        differs=restored(slot.differs) if slot.differs else None,
    )
