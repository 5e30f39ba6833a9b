"""A sample of each GPU target is compiled, and its binaries are held against the manifest."""

import struct
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

import muster
from muster.binaries import read_metadata
from muster.model import arguments
from muster.model.steps import KernelStep
from support import commands

pytestmark = pytest.mark.slow

CDNA = {
    ("f64", 16): "v_mfma_f64_16x16x4f64 v[0:7], v[0:1], v[0:1], 0",
    ("f32", 16): "v_mfma_f32_16x16x4f32 v[0:3], v0, v0, 0",
    ("f32", 32): "v_mfma_f32_32x32x2f32 v[0:15], v0, v0, 0",
    ("f16", 16): "v_mfma_f32_16x16x16f16 v[0:3], v[0:1], v[0:1], 0",
    ("f16", 32): "v_mfma_f32_32x32x8f16 v[0:15], v[0:1], v[0:1], 0",
    ("bf16", 16): "v_mfma_f32_16x16x16bf16_1k v[0:3], v[0:1], v[0:1], 0",
    ("bf16", 32): "v_mfma_f32_32x32x8bf16_1k v[0:15], v[0:1], v[0:1], 0",
}


def cdna3(e4m3, e5m2):
    forms = {"i8": "i32_{}_i8", e4m3: "f32_{}_fp8_fp8", e5m2: "f32_{}_bf8_bf8"}
    shapes = {16: ("16x16x32", "v[0:3]"), 32: ("32x32x16", "v[0:15]")}
    return CDNA | {
        (dtype, side): f"v_mfma_{form.format(shape)} {sums}, v[0:1], v[0:1], 0"
        for dtype, form in forms.items()
        for side, (shape, sums) in shapes.items()
    }


def rdna(**forms):
    return {
        (dtype, 16): f"v_wmma_{name} v[8:15], v[0:{last}], v[0:{last}], v[8:15]"
        for dtype, (name, last) in forms.items()
    }


#: For each target, the instruction that a dtype and a block's side must use.
INSTRUCTIONS = {
    "gfx90a": CDNA
    | {
        ("i8", 16): "v_mfma_i32_16x16x16i8 v[0:3], v0, v0, 0",
        ("i8", 32): "v_mfma_i32_32x32x8i8 v[0:15], v0, v0, 0",
    },
    "gfx942": cdna3("e4m3fnuz", "e5m2fnuz")
    | {
        ("tf32", 16): "v_mfma_f32_16x16x8_xf32 v[0:3], v[0:1], v[0:1], 0",
        ("tf32", 32): "v_mfma_f32_32x32x4_xf32 v[0:15], v[0:1], v[0:1], 0",
    },
    "gfx950": cdna3("e4m3", "e5m2"),
    "gfx1100": rdna(f16=("f32_16x16x16_f16", 7), bf16=("f32_16x16x16_bf16", 7), i8=("i32_16x16x16_iu8", 3)),
    "gfx1201": rdna(
        f16=("f32_16x16x16_f16", 3),
        bf16=("f32_16x16x16_bf16", 3),
        i8=("i32_16x16x16_iu8", 1),
        e4m3=("f32_16x16x16_fp8_fp8", 1),
        e5m2=("f32_16x16x16_bf8_bf8", 1),
    ),
}


def section(path, name):
    with Path(path).open("rb") as file:
        found = ELFFile(file).get_section_by_name(name)
        return list(found.iter_notes()) if name == ".note" else found.data()


def first_words(path):
    return [word for (word,) in struct.iter_unpack("<I", section(path, ".text"))]


def assembled(target, lines, folder):
    """The first word of each two-word instruction, from the assembler."""
    (folder / "lines.s").write_text("\n".join(lines) + "\n")
    machine = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]
    command = [sys.executable, "-m", "ziglang", "clang", *machine, "-c", "lines.s", "-o", "lines.o"]
    subprocess.run(command, cwd=folder, check=True)
    return first_words(folder / "lines.o")[: 2 * len(lines) : 2]


def one_of_each(instances, kind):
    return {kind(instance): instance for instance in instances}


def kernel_steps(instances):
    return [step for instance in instances for step in instance.all_steps() if isinstance(step, KernelStep)]


def sample(manifest, target):
    """An instance for each list of arguments, way to split k and dtype of a mixed B, and a tuned one."""

    def kind(instance):
        if "_tuned_" in instance.name:
            return "tuned"
        signature = instance.signature
        mixed = signature.b and signature.b.dtype != signature.a.dtype and signature.b.dtype
        return instance.op, len(signature.ds), instance.scalars, instance.split, instance.stages, mixed

    instances = manifest.select(target=target)
    return list(one_of_each((i for i in instances if not i.signature.details), kind).values())


@pytest.mark.parametrize("target", [*INSTRUCTIONS, "sm_80", "sm_90", "sm_100", "sm_120"])
def test_argument_metadata_agrees_with_the_manifest(manifest, built, target):
    for step in kernel_steps(built(sample(manifest, target))):
        metadata = read_metadata(Path(step.binary))
        assert metadata.target == target
        declared = arguments.layout(step.args)
        assert arguments.layout(step.args, metadata.kernels[step.symbol]).format == declared.format


def test_the_opt_in_kernels_lint_clean_on_sm_90(manifest, opt_in, tmp_path):
    instances = [instance for instance in manifest.select(target="sm_90") if instance.name in opt_in]
    result = commands.muster("lint", muster.build(instances, tmp_path))
    assert result.stdout == f"{len(instances)} instances: {len(instances)} sound\n"


@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_amd_kernels_need_no_scratch_and_fit_their_blocks(manifest, built, target):
    for instance in built(sample(manifest, target)):
        step = instance.launch[0]
        (kernel,) = msgspec.msgpack.decode(section(step.binary, ".note")[0]["n_descdata"])["amdhsa.kernels"]
        assert kernel[".private_segment_fixed_size"] == 0, instance.name
        assert kernel[".max_flat_workgroup_size"] == instance.scope.evaluate(step.block[0], {}), instance.name


@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_amd_kernels_hold_their_own_matrix_instruction_and_no_other(manifest, built, target, tmp_path):
    expected = INSTRUCTIONS[target]
    words = assembled(target, list(expected.values()), tmp_path)
    kinds = {word >> 16: kind for word, kind in zip(words, expected, strict=True)}  # The encoding and opcode.
    blocks = manifest.select(op="gemm", epilogue="bilinear", target=target)
    chosen = one_of_each(blocks, lambda instance: (instance.signature.a.dtype, instance.tile[0]))
    assert chosen.keys() == expected.keys()
    for kind, instance in zip(chosen, built(chosen.values()), strict=True):
        opcodes = {word >> 16 for word in first_words(instance.launch[0].binary)}
        assert {kinds[opcode] for opcode in opcodes & kinds.keys()} == {kind}, instance.name


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
def test_only_the_direct_variant_loads_straight_into_lds(manifest, built, target, tmp_path):
    line = "global_load_dword v[0:1], off lds" if target == "gfx90a" else "global_load_lds_dword v[0:1], off"
    (load,) = assembled(target, [line], tmp_path)
    pair = built(manifest.select(name="gemm_identity_f16_f16_*_atomic_*", target=target))
    found = {"direct" in instance.name: load in first_words(instance.launch[0].binary) for instance in pair}
    assert found == {True: True, False: False}


@pytest.mark.parametrize(
    ("name", "target", "instruction"),
    [
        ("bilinear_f16_f16_f32_f16", "sm_80", "m16n8k16.row.col.f32.f16.f16.f32"),
        ("bilinear_bf16_bf16_f32_f32", "sm_80", "m16n8k16.row.col.f32.bf16.bf16.f32"),
        ("bilinear_tf32", "sm_80", "m16n8k8.row.col.f32.tf32.tf32.f32"),
        ("bilinear_f32", "sm_80", "m8n8k4.row.col.f64.f64.f64.f64"),
        ("bilinear_i8_i8_i32_i32", "sm_80", "m16n8k32.row.col.s32.s8.s8.s32"),
        ("identity_i4", "sm_80", "m16n8k32.row.col.s32.s4.s4.s32"),
        ("bilinear_e4m3", "sm_80", "m16n8k16.row.col.f32.f16.f16.f32"),
        ("bilinear_e4m3", "sm_90", "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
        ("bilinear_e5m2", "sm_90", "m16n8k32.row.col.f32.e5m2.e5m2.f32"),
        ("bilinear_e4m3fnuz", "sm_90", "m16n8k16.row.col.f32.f16.f16.f32"),
        ("identity_*_direct", "sm_90", "cp.async.cg.shared.global"),
    ],
)
def test_nvidia_kernels_hold_their_instruction(manifest, built, name, target, instruction):
    instance = manifest.select(name=f"gemm_{name}_*", target=target)[-1]
    (as_text,) = built([replace(instance, target=target.replace("sm_", "compute_"))])
    assert instruction in Path(as_text.launch[0].binary).read_text()
