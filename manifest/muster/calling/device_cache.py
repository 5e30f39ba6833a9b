"""What all calls on one device share: loaded instances, workspaces and the scalars that are pointed at."""

import ctypes
import mmap
import threading
from functools import cache

from muster.builds.building import build_all
from muster.calling.arrays import device_name
from muster.catalogue.plugins import Plugins
from muster.devices.backend import Device, LoadError
from muster.devices.interop import Guest, GuestBackend
from muster.devices.inventory import Devices
from muster.errors import MusterError, Unavailable, Unsupported
from muster.launch.fingerprints import Fingerprints
from muster.launch.launching import Launcher
from muster.model.instance import Instance, Renewer

#: The handle that means another stream in each thread.
_PER_THREAD_STREAM = 2
_SCALAR_BYTES = 16
_SCALAR_PAGE = 1 << 16


@cache
def _devices() -> Devices:
    return Devices(Plugins().backends.values())


class Venue:
    """One of the program's contexts. What it holds stays, since a captured graph may use it at any time."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.context = guest.context()
        self._launchers: dict[object, Launcher] = {}
        self._workspaces: dict[object, tuple[int, int]] = {}
        self._scalars: dict[bytes, int] = {}
        self._pages: list[tuple[mmap.mmap, int]] = []

    def launcher(self, instance: Instance, fingerprint: str) -> Launcher:
        """Raises LoadError if the files are not those of the instance's id and of the fingerprint, if any."""
        chosen_id = instance.id
        (built,) = build_all([instance], _devices())
        if isinstance(built, MusterError):
            raise built
        now = Fingerprints()
        files = now.files(built)
        if Renewer()(instance).id != chosen_id:
            raise LoadError(f"the binary of {instance.name} has changed since it was chosen")
        if fingerprint and now.of(built) != fingerprint:
            raise LoadError(
                f"the build of {instance.name}, or a library that it links to, has changed since it was "
                "chosen; time it and select it again"
            )
        if (key := (built, *files.values())) not in self._launchers:
            launcher = Launcher(built, self.context, self._scalar_address)
            if Fingerprints().files(built) != files:
                raise LoadError(f"the files of {instance.name} changed as they were loaded")
            self._launchers[key] = launcher
        return self._launchers[key]

    def workspace(self, size: int, stream: int) -> int:
        """Memory that only this stream's work uses, and so may be used again by its next call."""
        key = (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream
        address, held = self._workspaces.get(key, (0, 0))
        if held < size:
            if self._workspaces.pop(key, None):
                self.guest.free(address, stream)
            address = self.guest.allocate(size, stream)
            self._workspaces[key] = address, size
        return address

    def _scalar_address(self, data: bytes) -> int:
        """Each value has its own place in host memory that the device can read, so nothing is queued."""
        if data not in self._scalars:
            if not (offset := len(self._scalars) * _SCALAR_BYTES % _SCALAR_PAGE):
                page = mmap.mmap(-1, _SCALAR_PAGE)
                start = ctypes.addressof(ctypes.c_char.from_buffer(page))
                self._pages.append((page, self.context.share(start, _SCALAR_PAGE)))
            page, start = self._pages[-1]
            page[offset : offset + len(data)] = data
            self._scalars[data] = start + offset
        return self._scalars[data]


class Place:
    """A device that arrays lie on."""

    def __init__(self, backend: GuestBackend, device: Device) -> None:
        self._backend = backend
        self.device = device
        self.guest = backend.guest(device)
        self._venues: dict[int, Venue] = {}

    def runs(self, instance: Instance) -> bool:
        return self._backend.owns(instance.target) and self._backend.runs(instance, self.device)

    def venue(self, context: int) -> Venue:
        if context not in self._venues:
            self._venues[context] = Venue(self.guest)
        return self._venues[context]


@cache
def place_of(dlpack_device: int) -> Place:
    devices, name = _devices(), device_name(dlpack_device)
    for backend in devices.backends.values():
        if isinstance(backend, GuestBackend) and backend.dlpack_type == dlpack_device & 0xFFFFFFFF:
            for device in devices.of(backend):
                if device.index == dlpack_device >> 32:
                    return Place(backend, device)
            cause = devices.unavailable.get(backend.name, "there is no such device")
            raise Unavailable(f"out is on {name}, but {cause}")
    raise Unsupported(f"out is on {name}, which no backend can call kernels on")
