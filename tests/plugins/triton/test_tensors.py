"""Pointers to scales, zero points, prepared buffers, tables of groups and more outputs."""

import pytest
import triton
import triton.language as tl

import amd_rig
import muster
import muster_triton
from plugins.triton.quantized_kernels import sound_and_faulty
from support.commands import Swept
from support.programs import need_simulated_devices

MXFP4 = {
    "op": "gemm",
    "a": "e2m1:row",
    "b": "e2m1:col",
    "out": "f32:row",
    "acc": "f32",
    "quantized": {
        "a": {"scale": "e8m0:row", "block": [1, 32]},
        "b": {"scale": "e4m3:col", "offset": "bf16:col", "block": [16, 1]},
    },
    "buffers": {"table": "4 * n"},
    "prepare": [{"library": "packer.so", "symbol": "pack", "args": ["ptr b", "ptr table"]}],
}


@triton.jit
def typed(a_ptr, scale_a_ptr, scale_b, shifts, table_ptr, words, ld_scale_a):
    tl.static_assert(a_ptr.dtype.element_ty == tl.uint8)
    tl.static_assert(scale_a_ptr.dtype.element_ty == tl.uint8)
    tl.static_assert(scale_b.dtype.element_ty == tl.float8e4nv)
    tl.static_assert(shifts.dtype.element_ty == tl.bfloat16)
    tl.static_assert(table_ptr.dtype.element_ty == tl.uint8)
    tl.static_assert(words.dtype.element_ty == tl.int32)


def test_each_pointer_has_its_tensors_element_type():
    args = {"shifts": "offset_b", "words": "*i32 table"}
    (instance,) = muster_triton.define(typed, target="sm_90", grid=1, args=args, **MXFP4)
    assert ", ".join(map(str, instance.launch[0].args[:-2])) == (
        "ptr a, ptr scale_a, ptr scale_b, ptr offset_b, ptr table, ptr table, i32 ld_scale_a"
    )
    assert [step.symbol for step in instance.prepare] == ["pack"]


@triton.jit
def grouped(group_ids_ptr, amax_ptr, max_group_size, groups: tl.constexpr):
    tl.static_assert(group_ids_ptr.dtype.element_ty == tl.int32)
    tl.static_assert(amax_ptr.dtype.element_ty == tl.float16)


def test_a_grouped_kernel_gets_its_tables_and_outputs_and_a_fixed_count_is_required():
    keys = {"op": "gemm", "a": "f16:row", "b": "f16:col", "out": "f32:row", "acc": "f32", "groups": "masked"}
    outputs = {"amax": {"type": "f16:per_row", "reduction": "amax"}}
    (instance,) = muster_triton.define(
        grouped, target="sm_90", grid=1, args={"groups": 8}, outputs=outputs, **keys
    )
    assert list(map(str, instance.launch[0].args[:-2])) == ["ptr group_ids", "ptr amax", "i32 max_group_size"]
    assert instance.requires == ("groups == 8",)


@pytest.mark.slow
def test_quantised_weights_are_swept_on_a_simulated_device(tmp_path):
    need_simulated_devices()
    pack = muster.build(sound_and_faulty("gfx942"), tmp_path / "pack")
    options = ("--level", "quick", "--timeout", 120, "-j", 1)
    run = Swept(tmp_path, "--pack", pack, *options, env=amd_rig.environment("gfx942"))
    assert list(run.verdicts.values()) == ["passed", "wrong"], run.text


@pytest.mark.gpu
def test_quantised_weights_are_swept_on_a_gpu(tmp_path):
    run = Swept(tmp_path, "--pack", muster.build(sound_and_faulty("sm_90"), tmp_path / "pack"))
    assert list(run.verdicts.values()) == ["passed", "wrong"], run.text
