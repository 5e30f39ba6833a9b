"""A binary's metadata as text and as JSON."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from muster.binaries.metadata import Member, Metadata
from muster.terminal import counted, one_line, table


def as_json(path: Path, members: Sequence[Member]) -> str:
    records = [
        {"kind": m.kind, "target": m.target, "kernels": list(_records(m.read())) if m.read else None}
        for m in members
    ]
    return json.dumps({"file": str(path), "members": records}, indent=2)


def _records(metadata: Metadata) -> Iterator[dict[str, Any]]:
    for symbol in metadata.kernels:
        parameters = [
            {"offset": p.offset, "size": p.size, "name": label.name or None, "pointer": label.is_pointer}
            for p, label in metadata.labelled(symbol)
        ]
        yield {"symbol": symbol, **msgspec.to_builtins(metadata.resources[symbol]), "parameters": parameters}


def as_text(path: Path, members: Sequence[Member]) -> str:
    parts = []
    for member in members:
        heading = one_line(f"{path}: {member.kind} for {member.target}")
        if member.read:
            metadata = member.read()
            parts.append(f"{heading}, {counted(len(metadata.kernels), 'kernel')}")
            parts += [_kernel(metadata, symbol, member.kind) for symbol in metadata.kernels]
        else:
            parts.append(f"{heading}, whose kernels are known only once it is compiled")
    return "\n\n".join(parts) or one_line(f"{path} holds no GPU code")


def _kernel(metadata: Metadata, symbol: str, kind: str) -> str:
    needs = metadata.resources[symbol]
    scalars = "" if needs.scalar_registers is None else f" vector, {needs.scalar_registers} scalar"
    spill = "instruction" if kind == "cubin" else "register"
    facts = {
        "registers": needs.registers is not None and f"{needs.registers}{scalars}",
        "shared memory": f"{counted(needs.shared, 'byte')}, static",
        "stack": counted(needs.stack, "byte"),
        "spills": "not recorded" if needs.spills is None else counted(needs.spills, spill),
        "max threads": needs.max_threads,
        "block": needs.block and " x ".join(map(str, needs.block)),
        "cluster": needs.cluster and " x ".join(map(str, needs.cluster)),
    }
    lines = table((name, fact) for name, fact in facts.items() if fact)
    rows = [
        (number, p.offset, p.size, "pointer" if label.is_pointer else "", label.name)
        for number, (p, label) in enumerate(metadata.labelled(symbol), 1)
    ]
    layout = table([("PARAMETER", "OFFSET", "SIZE", "", ""), *rows]) if rows else "no parameters"
    return one_line(symbol) + "\n" + textwrap.indent(f"{lines}\n{layout}", "  ")
