"""Writing a fatbin, from which the driver takes the code that suits each device."""

import re
import struct
from collections.abc import Mapping

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<HHIQ4xIHHI8xQ16x")
_PTX, _CUBIN = 1, 2
_FOR_64_BIT_LINUX = 0x11
_SUFFIXES = {"": 0, "a": 0x100000, "f": 0x200000}
_ELF_ABI_VERSION = 8


def _entry(target: str, code: bytes) -> bytes:
    if target.startswith("compute_"):
        (version,) = re.findall(rb"^\.version (\d+)\.(\d+)", code, re.M)
        kind, (major, minor), code = _PTX, map(int, version), code + b"\0"
        options = struct.pack("<I12x", _ENTRY.size + 8)  # Where ptxas's options are, of which there are none.
    else:
        kind, major, minor, options = _CUBIN, 1, code[_ELF_ABI_VERSION], b""
    code += bytes(-len(code) % 8)
    ((number, suffix),) = re.findall(r"_(\d+)([af]?)", target)
    sizes = (_ENTRY.size + len(options), len(code), _ENTRY.size if options else 0)
    flags = _FOR_64_BIT_LINUX | _SUFFIXES[suffix]
    return _ENTRY.pack(kind, 0x101, *sizes, minor, major, int(number), flags) + options + code


def fatbin(members: Mapping[str, bytes]) -> bytes:
    """`members` has a cubin for each target `sm_…`, and PTX for each target `compute_…`."""
    body = b"".join(_entry(target, code) for target, code in members.items())
    return _HEADER.pack(MAGIC, 1, _HEADER.size, len(body)) + body
