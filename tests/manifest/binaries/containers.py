"""Fatbins and offload bundles, in the layouts that nvcc and clang write."""

import struct

import lz4.block
import zstandard

_COMPRESSION = {
    None: (0, bytes),
    "lz4": (0x2000, lambda code: lz4.block.compress(code, store_size=False)),
    "zstd": (0x8000, zstandard.compress),
}


def fatbin(members, method=None):
    """From {"sm_90a": cubin, "compute_80": PTX}."""
    flag, compress = _COMPRESSION[method]
    body = b""
    for target, code in members.items():
        kind, _, number = target.partition("_")
        flags = 0x11 | flag | 0x100000 * number.endswith("a")
        packed = compress(code)
        padded = packed + bytes(-len(packed) % 8)
        body += struct.pack("<HHIQ", 2 if kind == "sm" else 1, 0x101, 64, len(padded))
        body += struct.pack("<I8xI8xQ", len(packed) * bool(method), int(number.rstrip("a")), flags)
        body += struct.pack("<8xQ", len(code) * bool(method)) + padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def bundle(members, triple="hipv4-amdgcn-amd-amdhsa-"):
    names = [f"{triple}-{target}".encode() for target in members]
    data = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(members))
    offset = len(data) + sum(24 + len(name) for name in names)
    for name, code in zip(names, members.values(), strict=True):
        data += struct.pack("<QQQ", offset, len(code), len(name)) + name
        offset += len(code)
    return data + b"".join(members.values())
