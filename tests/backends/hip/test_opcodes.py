"""Opcodes that hand-written assembly uses, against what AMD's ISA manual for CDNA3 says of them."""

import struct
from concurrent.futures.process import BrokenProcessPool

import ml_dtypes
import numpy as np
import pytest

import muster
from amd_rig.remote import SimulatedDevice

LANES = np.arange(64, dtype="u4")
MEMORY = np.arange(1000, 1512, dtype="u4")
#: A descriptor's last word, for a raw buffer of 32-bit data.
RAW = 0x20000


def execute(context, path, registers, memory, high_bits, size, flags):
    start = context.reserve(2 << 20)
    context.commit(start, 2 << 20)
    address = start + (1 << 20)
    context.write(start, registers)
    context.write(address, memory)
    arguments = struct.pack("<QQII", start, address | high_bits << 48, size, flags)
    context.load(path, "run").launch(muster.Launch((1, 1, 1), (64, 1, 1)), arguments, 0)
    return context.read(start, len(registers)), context.read(address, len(memory))


@pytest.fixture
def run(simulated, compile_for):
    """Runs instructions with s[8:11] describing `memory`. Returns v0 to v3, and the memory."""

    def run(*lines, v=(), memory=MEMORY, high_bits=0, size=4 * MEMORY.size, flags=RAW, device=None):
        path = compile_for("gfx942", "instructions.hip", TEXT='"' + "\\n".join(lines) + '"')
        registers = np.full((64, 4), 7, "u4")
        for number, values in enumerate(v):
            registers[:, number] = values
        arguments = registers.tobytes(), memory.tobytes(), high_bits, size, flags
        registers, memory = (device or simulated["gfx942"]).run(execute, path, *arguments)
        return np.frombuffer(registers, "u4").reshape(64, 4).T, np.frombuffer(memory, "u4")

    return run


def test_a_buffer_load_adds_three_offsets_and_ignores_the_stride(run):
    v, _ = run(
        "s_mov_b32 s12, 400",
        "buffer_load_dwordx2 v[0:1], v4, s[8:11], s12 offen offset:40",
        "buffer_load_dword v2, off, s[8:11], 8 offset:4",
        high_bits=4,
    )
    assert v.tolist() == [list(MEMORY[LANES + 110]), list(MEMORY[LANES + 111]), [MEMORY[3]] * 64, [7] * 64]


def test_each_word_past_a_buffers_end_is_read_as_zero(run):
    v, _ = run("buffer_load_dwordx4 v[0:3], v4, s[8:11], 0 offen offset:8", size=4 * 50)
    words = LANES + 2 + np.arange(4)[:, None]
    assert (v == np.where(words < 50, MEMORY[words], 0)).all()


def test_each_word_past_a_buffers_end_is_not_stored(run):
    values = [LANES * 4 + word for word in range(4)]
    lines = "v_lshlrev_b32 v4, 2, v4", "buffer_store_dwordx4 v[0:3], v4, s[8:11], 0 offen sc0 nt sc1"
    _, memory = run(*lines, v=values, size=4 * 50)
    assert memory.tolist() == [*range(50), *MEMORY[50:]]


def test_a_buffer_load_into_lds_lands_when_it_is_waited_for(run):
    v, _ = run(
        "ds_write_b32 v4, v1 offset:272",
        "s_mov_b32 m0, 256",
        "buffer_load_dword v0, s[8:11], 0 offen offset:16 lds",
        "buffer_load_dword v3, v4, s[8:11], 0 offen",
        "s_waitcnt vmcnt(2)",
        "ds_read_b32 v1, v4 offset:272",
        "s_waitcnt vmcnt(1)",
        "ds_read_b32 v2, v4 offset:272",
        v=[4 * (63 - LANES), 5],
        size=4 * 60,
    )
    words = 63 - LANES + 4
    assert (v[1] == 5).all()
    assert (v[2] == np.where(words < 60, MEMORY[words], 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 10}, "may or may not be in range"), ({"flags": RAW | 1 << 23}, "not a raw buffer's")],
)
def test_a_buffer_access_that_is_not_modelled_ends_the_process(run, capfd, options, message):
    with pytest.raises(BrokenProcessPool):
        run("buffer_load_dword v0, v4, s[8:11], 0 offen", device=SimulatedDevice("gfx942"), **options)
    assert message in capfd.readouterr().err


def test_a_row_broadcast_feeds_only_the_first_source(run):
    dpp = "row_mask:0xf bank_mask:0xf"
    first, second = (LANES + 1).astype("f4"), (LANES + 100).astype("f4")
    lines = f"v_mul_f32_dpp v2, v0, v1 row_newbcast:5 {dpp}", f"v_mov_b32_dpp v0, v0 row_newbcast:15 {dpp}"
    v, _ = run(*lines, v=[first.view("u4"), second.view("u4")])
    assert (v[2].view("f4") == first[5::16].repeat(16) * second).all()
    assert (v[0].view("f4") == first[15::16].repeat(16)).all()


def test_register_indexing_moves_only_the_first_source_while_it_is_on(run):
    v, _ = run(
        "s_mov_b32 s12, 0x102",
        "s_set_gpr_idx_on s12, gpr_idx(SRC0)",
        "v_add_u32 v1, v0, v1",
        "s_set_gpr_idx_off",
        "v_add_u32 v3, v0, v3",
        v=[1, 20, 300, 4000],
    )
    assert v[:, 0].tolist() == [1, 320, 300, 4001]


def test_atomic_bf16_sums_round_to_even_and_keep_subnormals(run):
    special = [(256, 1), (258, 1), (1e-40, 1e-40), (3e38, 3e38), (np.inf, -np.inf), (1, np.nan)]
    pairs = [*special, *np.random.default_rng(0).normal(size=(128 - len(special), 2))]
    old, added = np.array(pairs).T.astype(ml_dtypes.bfloat16, order="C")
    _, memory = run("global_atomic_pk_add_bf16 v4, v0, s[8:9]", v=[added.view("u4")], memory=old)
    with np.errstate(all="ignore"):
        expected = (old + added).astype("f4")
    np.testing.assert_array_equal(memory.view(ml_dtypes.bfloat16).astype("f4"), expected)


def test_scalar_stores_and_decrements_reach_memory(run):
    decrements = [f"s_atomic_dec s10, s[8:9], {offset}" for offset in (0, 4, 8, 12)]
    before = np.array([3, 5, 0, 6, 9, 9], "u4")
    _, memory = run(
        *decrements, "s_mov_b32 s12, 16", "s_store_dword s10, s[8:9], s12 glc", memory=before, size=5
    )
    assert memory.tolist() == [2, 4, 5, 5, 5, 9]
