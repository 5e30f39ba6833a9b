import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from muster.builds.compiled import compile_cached
from muster_cuda import CudaBackend
from muster_sweep.checks.device_checker import checker_source

#: In a cubin's .nv.info, this starts the entry that gives a kernel's symbol and its registers.
REGISTER_COUNT = b"\x04\x2f\x08\x00"


@pytest.mark.slow
def test_the_neighbours_fit_beside_a_warp_specialised_block():
    elf = ELFFile(io.BytesIO(compile_cached(checker_source(), CudaBackend().compiler("sm_90")).read_bytes()))
    symbols = elf.get_section_by_name(".symtab")
    entries = elf.get_section_by_name(".nv.info").data().split(REGISTER_COUNT)[1:]
    pairs = (struct.unpack_from("<II", entry) for entry in entries)
    registers = {symbols.get_symbol(index).name: count for index, count in pairs}
    for neighbour in ("muster_multiply", "muster_flood", "muster_gusts"):
        assert 384 * 168 + 128 * registers[neighbour] <= 65_536
