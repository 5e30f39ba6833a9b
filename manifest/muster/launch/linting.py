"""Holding instances against their binaries, with no GPU and without running any of their code."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster.binaries import limits
from muster.binaries.library import read_library
from muster.binaries.metadata import Foreign, Member, Metadata, Resources
from muster.devices.backend import Backend, Device
from muster.devices.context import LoadError
from muster.devices.inventory import Devices
from muster.errors import MusterError, Unavailable
from muster.model import arguments, tensor_maps
from muster.model.expressions import EVALUATION_ERRORS
from muster.model.instance import Instance, InstanceStep
from muster.model.steps import KernelStep, LibraryStep, Source
from muster.model.targets import vendor_of

T = TypeVar("T")

_SYMBOLS_SHOWN = 8
#: The libraries that launch kernels, but have none of their own.
_DRIVER = re.compile(r"lib(cuda|cudart|amdhip64|hsa-runtime64)\.so")
#: Where parameters start in the constant bank. On later targets the start is aligned.
_SM_90_PARAMETERS = 0x210


class Level(StrEnum):
    #: The instance cannot run.
    error = "error"
    #: It is almost surely wrong, but a sweep leaves the last word to the driver.
    doubt = "doubt"
    #: It cannot be checked without loading the binary.
    unchecked = "unchecked"


class Finding(Struct, frozen=True):
    message: str
    level: Level = Level.error


class Linter:
    """Reads each file once, however many instances launch it."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._members = {name: _cached(backend.read_module) for name, backend in devices.backends.items()}
        self._library = _cached(read_library)
        self._embedded = _cached(_embedded_members)
        self._loads: dict[tuple[str, str], bool] = {}

    def findings(self, instance: Instance, device: Device | None = None) -> Iterator[Finding]:
        """What is amiss on a device or, without one, on the target that the instance names."""
        try:
            backend = self._devices.backend_for(instance.target)
        except Unavailable as error:
            yield Finding(str(error), Level.doubt)
            return
        for step in instance.steps:
            if isinstance(step, InstanceStep) and step.callee:
                for finding in self.findings(step.callee, device):
                    lead = "" if finding.level is Level.unchecked else f"{step.callee.name}: "
                    yield replace(finding, message=lead + finding.message)
            elif isinstance(step, KernelStep | LibraryStep):
                yield from self._step(backend, instance, step, device)

    def check(self, instance: Instance, devices: Sequence[Device]) -> None:
        """Raise LoadError if an instance surely runs on none of these devices. Sources are not checked."""
        errors: list[str] = []
        if all(isinstance(binary, Source) for binary in instance.binaries()):
            return
        for device in devices:
            if not (errors := [f.message for f in self.findings(instance, device) if f.level is Level.error]):
                return
        raise LoadError("\n".join(dict.fromkeys(errors)))

    def _step(
        self, backend: Backend, instance: Instance, step: KernelStep | LibraryStep, device: Device | None
    ) -> Iterator[Finding]:
        yield from _tensor_maps(backend, instance, step)
        if isinstance(step.binary, Source):
            if Path(step.binary.path).is_file():
                yield Finding(
                    f"{step.binary.path} is a source; lint what `muster build` writes", Level.unchecked
                )
            else:
                yield Finding(f"{step.binary.path} does not exist", Level.doubt)
            return
        if not (path := Path(step.binary)).is_file():
            yield Finding(f"{path} does not exist")
        elif isinstance(step, LibraryStep):
            yield from self._exports(path, step.symbol, step.supports, step.workspace_size)
            if not device:  # A sweep has no use for a doubt, and a vendor's library is large.
                yield from self._embedded_code(backend, instance, step, path)
        elif backend.loads_shared_objects:
            yield from self._exports(path, step.symbol)
        else:
            yield from self._module(backend, instance, step, path, device)

    def _exports(self, path: Path, *symbols: str | None) -> Iterator[Finding]:
        if isinstance(library := self._library(path), Exception):
            yield Finding(str(library), Level.doubt)
            return
        for symbol in filter(None, symbols):
            if (has := library.has(symbol)) is None:
                yield Finding(f"{path} may take {symbol!r} from a library that it needs", Level.unchecked)
            elif not has:
                yield Finding(f'{path} has no symbol {symbol!r}; a C++ function needs extern "C"')

    def _embedded_code(
        self, backend: Backend, instance: Instance, step: LibraryStep, path: Path
    ) -> Iterator[Finding]:
        """A library with no GPU code of its own may compile some, or leave the work to another."""
        if not vendor_of(instance.target) or isinstance(library := self._library(path), Exception):
            return
        if isinstance(members := self._embedded(path), Exception):
            yield Finding(str(members), Level.doubt)
        elif members and not any(self._can_load(m, instance.target, instance, step) for m in members):
            held = ", ".join(member.target for member in members)
            message = f"{path} embeds {held} code, which does not load on {instance.target}"
            if others := [name for name in library.dependencies if not _DRIVER.match(name)]:
                yield Finding(f"{message}; it may launch that of {', '.join(others)}", Level.unchecked)
            else:
                yield Finding(message, Level.doubt)

    def _module(
        self, backend: Backend, instance: Instance, step: KernelStep, path: Path, device: Device | None
    ) -> Iterator[Finding]:
        if (members := self._members[backend.name](path)) is None:
            yield Finding(f"{path}: modules for {instance.target} are not read", Level.unchecked)
            return
        if isinstance(members, Exception):
            yield Finding(str(members), Level.doubt if isinstance(members, Foreign) else Level.error)
            return
        target = device.target if device else instance.target
        able = [member for member in members if self._can_load(member, target, instance, step)]
        if not able:
            held = ", ".join(dict.fromkeys(member.target for member in members)) or "no"
            yield Finding(f"{path}, which holds {held} code, does not load on {target}")
            return
        outcomes = []
        for read in [member.read for member in able if member.read]:
            try:
                outcomes.append(list(_kernel(instance, step, read(), target)))
            except MusterError as error:
                outcomes.append([Finding(str(error), Level.doubt)])
        if not outcomes:
            yield Finding(f"{path} has only {able[0].kind} for {target}", Level.unchecked)
        else:  # The driver chooses among the members, so the one with the fewest faults counts.
            yield from min(
                outcomes, key=lambda found: (sum(f.level is Level.error for f in found), len(found))
            )

    def _can_load(
        self, member: Member, target: str, instance: Instance, step: KernelStep | LibraryStep
    ) -> bool:
        """By the backend's rules. Code for a processor that no backend knows is taken to load."""
        if (member.target, target) not in self._loads:
            processor, *features = member.target.split(":")
            code = ":".join([processor, *(feature for feature in features if feature[:-1] in target)])
            backend = self._devices.backend_for(instance.target)
            # The step is given a source, so that the backend judges by the target and not by the file.
            alone = replace(instance, target=code, prepare=(), launch=(replace(step, binary=Source("")),))
            self._loads[member.target, target] = (
                code == target or backend.runs(alone, Device(backend.name, 0, "", target, 0, 0))
                if backend.owns(code)
                else not any(other.owns(code) for other in self._devices.backends.values())
            )
        return self._loads[member.target, target]


def _embedded_members(path: Path) -> list[Member]:
    """One for each target, without its code."""
    from muster.binaries.embedded import read_embedded

    return [*dict.fromkeys(replace(member, read=None) for member in read_embedded(path))]


def _cached(read: Callable[[Path], T]) -> Callable[[Path], T | MusterError | OSError]:
    @cache
    def outcome(path: Path) -> T | MusterError | OSError:
        try:
            return read(path)
        except (MusterError, OSError) as error:
            return error

    return outcome


def _tensor_maps(backend: Backend, instance: Instance, step: KernelStep | LibraryStep) -> Iterator[Finding]:
    for argument in step.args:
        if argument.type != "tensormap":
            continue
        if not backend.takes_tensor_maps(instance.target):
            yield Finding(f"a tensor map needs sm_90 or later, and the target is {instance.target}")
        elif fault := tensor_maps.constant_fault(argument.value, instance.scope):
            yield Finding(f"{step.symbol}: {fault}", Level.doubt if step.when else Level.error)


def _kernel(instance: Instance, step: KernelStep, metadata: Metadata, target: str) -> Iterator[Finding]:
    if step.symbol not in metadata.kernels:
        likeliest = sorted(metadata.kernels, key=lambda symbol: step.symbol not in symbol)
        others = ", ".join(likeliest[:_SYMBOLS_SHOWN]) + ", …" * (len(likeliest) > _SYMBOLS_SHOWN)
        level = Level.error if others else Level.doubt  # None at all may be the reader's failing.
        yield Finding(f"{step.binary} has no kernel {step.symbol!r}; it has {others or 'none'}", level)
        return
    kernel = f"{step.symbol} in {step.binary}"
    try:
        offsets = arguments.offsets_in(metadata.kernels[step.symbol], step.args)
    except MusterError as error:
        yield Finding(f"{kernel}: {error}")
    else:
        start = _SM_90_PARAMETERS if metadata.target.startswith("sm_90") else 0
        for number, (argument, offset) in enumerate(zip(step.args, offsets, strict=True), 1):
            if argument.type == "tensormap" and (start + offset) % tensor_maps.ALIGNMENT:
                cause = f"its parameter is not aligned to {tensor_maps.ALIGNMENT} bytes"
                yield Finding(f"{kernel}: argument {number} is a tensor map, but {cause}", Level.doubt)
    for finding in _geometry(instance, step, metadata.resources[step.symbol], target):
        # A step with a condition may be one that no problem reaches.
        is_doubtful = step.when and finding.level is Level.error
        yield Finding(f"{kernel}: {finding.message}", Level.doubt if is_doubtful else finding.level)


def _geometry(instance: Instance, step: KernelStep, needs: Resources, target: str) -> Iterator[Finding]:
    if step.when and _constants(instance, step.when) == (0,):
        return
    if block := _constants(instance, *step.block):
        threads, vendor = math.prod(block), vendor_of(target)
        # Of another vendor's limits, only those that the binary states are known.
        limit = min(needs.max_threads or math.inf, limits.MAX_THREADS if vendor else math.inf)
        registers = (needs.registers or 0) if vendor == "nvidia" else 0
        if threads > limit:
            yield Finding(f"a block of {threads} threads is too large; the kernel takes at most {limit}")
        elif threads * registers > limits.MAX_REGISTERS:
            yield Finding(
                f"a block of {threads} threads is too large; each takes {registers} registers, "
                f"of {limits.MAX_REGISTERS:,} in all"
            )
        elif needs.block and block != needs.block:
            yield Finding(f"the block is {block}, but the kernel was compiled for {needs.block}", Level.doubt)
    total = sum(_constants(instance, step.shared) or ()) + needs.shared
    if (room := limits.max_shared(target)) and total > room:
        yield Finding(f"it needs {total:,} bytes of shared memory, and {target} gives a block {room:,}")
    elif not room and total > limits.MIN_SHARED:
        yield Finding(
            f"it needs {total:,} bytes of shared memory, and the limit of {target} is not known",
            Level.unchecked,
        )


def _constants(instance: Instance, *texts: str) -> tuple[int, ...] | None:
    """Expressions' values, unless they depend on the problem."""
    if instance.scope.mentions(*texts):
        return None
    try:
        return tuple(map(int, instance.scope.compile(*texts)({})))
    except EVALUATION_ERRORS:
        return None
