"""A starter pack: what a binary says of its kernels, with placeholders for the rest."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from muster.binaries.metadata import Label, Member, Metadata
from muster.errors import MusterError
from muster.model.arguments import Parameter
from muster.packs import reader
from muster.terminal import one_line

_PREAMBLE = """\
# A binary does not say what its kernels compute. Correct `defaults`, and fill in each step's
# grid, block, dynamic shared memory and arguments: `ptr a`, `i32 m`, `i64 ld_out`, `f32 alpha`.
muster: {version}
name: {name}

defaults:
  op: gemm
  a: f16:row
  b: f16:col
  out: f16:row
  acc: f32

instances:"""
_TYPES_BY_SIZE = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}
_USUAL_BLOCK = 128


def starter_pack(path: Path, members: Sequence[Member]) -> str:
    kernels = {
        (member.target, symbol): member.read()
        for member in members
        if member.read
        for symbol in member.read().kernels
    }
    if not kernels:
        raise MusterError(f"{path} holds no compiled kernel to start a pack from")
    has_several_targets = len({target for target, _ in kernels}) > 1
    lines = [_PREAMBLE.format(version=reader.VERSION, name=_quoted(path.stem))]
    for (target, symbol), metadata in kernels.items():
        lines += [
            f"  - name: {_quoted(f'{symbol}_{target}' if has_several_targets else symbol)}",
            f"    target: {_quoted(target)}",
            "    launch:",
            f"      - module: {_quoted(str(path.absolute()))}",
            *(f"        {line}" for line in _step(metadata, symbol)),
        ]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _step(metadata: Metadata, symbol: str) -> Iterator[str]:
    needs = metadata.resources[symbol]
    yield f"symbol: {_quoted(symbol)}"
    yield f"grid: {list(needs.cluster or (1, 1, 1))}"
    if needs.block:
        yield f"block: {list(needs.block)}"
    elif needs.max_threads:
        yield f"block: {needs.max_threads}  # The most that it takes."
    else:
        yield f"block: {_USUAL_BLOCK}  # A guess."
    if needs.cluster:
        yield f"cluster: {list(needs.cluster)}"
    yield "shared: 0"
    yield "args:" if metadata.kernels[symbol] else "args: []"
    for parameter, label in metadata.labelled(symbol):
        note = f"{parameter.size} bytes at {parameter.offset}" + (label.name and f": {one_line(label.name)}")
        yield f"  - {_placeholder(parameter, label):8}  # {note}"


def _placeholder(parameter: Parameter, label: Label) -> str:
    if parameter.size not in _TYPES_BY_SIZE or label.name == "pad":
        return f"pad {parameter.size}"
    is_pointer = parameter.size == 8 and label.is_pointer is not False
    return f"{'ptr' if is_pointer else _TYPES_BY_SIZE[parameter.size]} 0"
