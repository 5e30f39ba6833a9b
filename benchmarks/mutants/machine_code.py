"""Finding the synchronising instructions of an sm_90 binary, and making one of them a NOP."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from triton import knobs

#: Waits on an mbarrier are not here, since they give a result on which the next instruction branches.
SYNCHRONISING = re.compile(
    r"(?:@!?U?P\d )?(BAR\.SYNC|DEPBAR|WARPGROUP\.DEPBAR|MEMBAR|FENCE|CCTL\.IVALL|UCGABAR_WAIT)\b"
)
LISTED = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;\s*/\* 0x(\w{16}) \*/\s*/\* 0x(\w{16}) \*/")
WIDTH = 16
NOP = 0x7918
#: An instruction's bits from this one on schedule it: its stall, and the scoreboards that it sets and awaits.
SCHEDULE = 105
SETS_NO_SCOREBOARD = 0b111111 << 110


class Instruction(NamedTuple):
    text: str
    code: bytes


class Site(NamedTuple):
    mnemonic: str
    #: Where it is in the file, and among the instructions of the listing.
    offset: int
    number: int


def cuobjdump(option: str, binary: Path) -> str:
    command = [knobs.nvidia.cuobjdump.path, option, str(binary)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def functions(binary: Path) -> list[list[Instruction]]:
    return [
        [Instruction(text, bytes.fromhex(high + low)[::-1]) for text, low, high in LISTED.findall(listing)]
        for listing in cuobjdump("-sass", binary).split("Function :")[1:]
    ]


def sites(binary: Path) -> list[Site]:
    """The driver must have nothing else to run: no PTX, and one uncompressed copy of each function."""
    architectures = set(re.findall(r"\.(sm_\w+)\.cubin", cuobjdump("-lelf", binary)))
    if len(architectures) > 1 or "PTX file" in cuobjdump("-lptx", binary):
        raise SystemExit(f"{binary} holds PTX, or code for several architectures")
    data, found, before = binary.read_bytes(), [], 0
    for function in functions(binary):
        code = b"".join(instruction.code for instruction in function)
        if data.count(code) != 1:
            raise SystemExit(f"{binary} holds {data.count(code)} plain copies of a function")
        start = data.index(code)
        for i, instruction in enumerate(function):
            if matched := SYNCHRONISING.match(instruction.text):
                found.append(Site(matched[1], start + WIDTH * i, before + i))
        before += len(function)
    return found


def without(data: bytes, site: Site) -> bytes:
    """The NOP waits for what the instruction waited for, so that no register is read early."""
    word = int.from_bytes(data[site.offset : site.offset + WIDTH], "little")
    word = word >> SCHEDULE << SCHEDULE | SETS_NO_SCOREBOARD | NOP
    return data[: site.offset] + word.to_bytes(WIDTH, "little") + data[site.offset + WIDTH :]


def listing(binary: Path) -> list[Instruction]:
    return [instruction for function in functions(binary) for instruction in function]


def verify(original: list[Instruction], mutant: Path, site: Site) -> None:
    pairs = enumerate(zip(original, listing(mutant), strict=True))
    changes = [(number, new.text) for number, (old, new) in pairs if old.code != new.code]
    if changes != [(site.number, "NOP")]:
        raise SystemExit(f"{mutant} differs from its original in {changes}")
