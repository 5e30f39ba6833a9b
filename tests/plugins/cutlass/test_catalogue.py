"""CUTLASS's catalogue, queried without a compiler."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import muster
from muster_cutlass import catalogue, formats
from support.commands import ROOT
from support.commands import muster as run

AMPERE = "cutlass_tensorop_f16_s16816gemm_f16_128x256_32x3_tn_align8"
HOPPER = "cutlass3x_sm90_tensorop_gemm_"


@pytest.fixture(scope="module")
def manifest():
    manifest = muster.Manifest.load(plugins=["cutlass"])
    assert not manifest.errors
    return manifest


def test_the_catalogue_is_opt_in_and_its_plugin_imports_nothing():
    assert run("list", "--name", "cutlass*", "--count").stdout.strip() == "0"
    script = "import sys, muster_cutlass; print([name for name in sys.modules if 'cutlass' in name])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['muster_cutlass']"


def test_every_gemm_of_the_generator_is_listed_once_under_its_own_name(manifest):
    script = (
        "from muster_cutlass import generator; print(*(o.procedural_name() for o in generator.operations()))"
    )
    generated = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert len(generated) > 26_000
    # In the order of their names, since the generator's own order differs from process to process.
    assert [instance.name for instance in manifest.select(name="cutlass*")] == sorted(generated)


def test_the_profilers_globs_select_its_38_kernels(manifest):
    globs = [AMPERE.replace("128x256_32x3", "*"), f"{HOPPER}f16_f16_f32_f16_f16_128x*x64_2x1x1_0_tnn_align8*"]
    assert [len(manifest.select(name=glob)) for glob in globs] == [22, 16]


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        (AMPERE, "a=f16:row b=f16:col d0=f16:col out=f16:col acc=f32 epilogue=linear_combination"),
        (f"rows_{AMPERE}", "a=f16:row b=f16:col d0=f16:row out=f16:row acc=f32 epilogue=linear_combination"),
        (
            "cutlass_tensorop_s1688tf32gemm_64x64_32x5_nt_align4",
            "a=tf32:col b=tf32:row d0=f32:col out=f32:col acc=f32 epilogue=linear_combination",
        ),
        (
            "rows_parallel_splitk_bf16_cutlass_tensorop_s16816gemm_bf16_64x64_64x5_tn_align8",
            "a=bf16:row b=bf16:col d0=bf16:row out=bf16:row acc=f32 epilogue=linear_combination",
        ),
        (
            f"{HOPPER}bf16_bf16_f32_void_bf16_128x128x64_1x2x1_0_ntn_align8_warpspecialized_pingpong_epi_tma",
            "a=bf16:col b=bf16:row out=bf16:col acc=f32 epilogue=alpha * acc",
        ),
        (
            f"add_add_fastgelu_{HOPPER}f16_f16_f32_f16_f16_128x128x64_2x1x1_0_tnt_align8_warpspecialized_pingpong_epi_tma",
            "a=f16:row b=f16:col d0=f16:row d1=f16:row out=f16:row acc=f32 epilogue=add_add_fastgelu",
        ),
    ],
)
def test_a_name_and_its_contract_agree(manifest, name, signature):
    assert str(manifest.get(name).signature) == f"gemm {signature}"


@pytest.mark.parametrize(
    ("glob", "details"),
    [
        (
            f"{HOPPER}1x128f32xe4m3_256x128f32xe5m2_*",
            {
                "quantized": {
                    "a": {"scale": "f32:col", "block": [1, 128]},
                    "b": {"scale": "f32:row", "block": [128, 256]},
                }
            },
        ),
        (
            f"{HOPPER}u4_bf16_*_sclzr_[0-9]*",
            {"quantized": {"a": {"scale": "bf16:col", "offset": "bf16:col", "block": [1, 128]}}},
        ),
        (f"{HOPPER}s4_e5m2_*", {"quantized": {"a": {"scale": "e5m2:col", "block": [1, 128]}}}),
        (f"{HOPPER}s8_f16_*_cvt_shfl_*", {"packing": {"a": formats.SHUFFLES[8]}, "zero_padded": ["a"]}),
        (f"{HOPPER}u8_f16_*_cvt_[0-9]*", {}),
        ("*spgemm_[bf]*16_*", {"sparse": {"a": "2:4"}}),
        ("*tf32spgemm_*", {"sparse": {"a": "1:2"}}),
        ("*spgemm_s4_*", {"sparse": {"a": "4:8"}}),
    ],
)
def test_a_name_and_its_format_agree(manifest, glob, details):
    instances = manifest.select(name=glob)
    assert {instance.op for instance in instances} == {"gemm"}
    assert all(instance.signature.details == details for instance in instances)


@pytest.mark.parametrize(
    ("glob", "operand_dtype", "acc_bits"),
    [
        ("cutlass_tensorop_s1688bf16gemm_*", "bf16", 23),
        ("cutlass_tensorop_s1688f16gemm_*", "f16", 23),
        ("cutlass_tensorop_c1688tf32gemm_*_nn_*", "tf32", 23),
        ("cutlass_tensorop_z884gemm_*_nn_*", None, 52),
        ("cutlass_tensorop_gz884gemm_*_nn_*", None, 51),
        (f"{HOPPER}s4_f16_*_scl_*", "f16", 23),
        (f"{HOPPER}s4_f16_*_cvt_*", None, 23),
        (f"{HOPPER}s4_e4m3_*", "e4m3", 13),
    ],
)
def test_a_kernel_declares_only_the_rounding_that_it_does(manifest, glob, operand_dtype, acc_bits):
    declared = {(i.numerics.operand_dtype, i.numerics.acc_bits) for i in manifest.select(name=glob)}
    assert declared == {(operand_dtype, acc_bits)}


@pytest.mark.parametrize("file", ["cutlass_instances.txt", "cutlass_quantised.txt", "cutlass_grouped.txt"])
def test_the_benchmarks_lists_name_instances_that_can_be_checked(manifest, file):
    names = (ROOT / "benchmarks" / file).read_text().split()
    assert len(manifest.select(name=names, op=["gemm", "reduce"])) == len(names)


@pytest.mark.parametrize(
    ("glob", "align", "requires"),
    [
        (f"{HOPPER}grouped_bf16_*_bf16_bf16_*_tnn_*_epi_tma", 8, ()),
        (f"{HOPPER}grouped_bf16_*_f32_f32_f32_*_tnn_*_epi_tma", 4, ()),
        (f"{HOPPER}grouped_bf16_*_tnn_*_epi_nosmem", 1, ()),
        (f"{HOPPER}grouped_bf16_*_nnn_*_epi_nosmem", 8, ()),
        (f"rows_{HOPPER}grouped_*", 1, ()),
        (f"{HOPPER}grouped_1x128f32x*_f32_bf16_e4m3_*_epi_tma", 16, ()),
        (f"{HOPPER}grouped_128x128f32x*", 128, ()),
        ("cutlass_tensorop_h16816gemm_grouped_*_tn_align8_*", 8, ("m % 8 == 0", "k % 8 == 0")),
        ("rows_cutlass_tensorop_h16816gemm_grouped_*", 1, ("n % 8 == 0", "k % 8 == 0")),
    ],
)
def test_groups_are_aligned_only_as_far_as_the_kernel_needs(manifest, glob, align, requires):
    assert {(i.signature.groups.align, i.requires) for i in manifest.select(name=glob)} == {(align, requires)}


@pytest.mark.parametrize(("layouts", "names"), [("nt", ""), ("ct", "a"), ("nh", "b"), ("hc", "ab")])
def test_just_the_operands_that_a_kernel_conjugates_are_prepared(manifest, layouts, names):
    instances = manifest.select(name=f"cutlass_*[cz]884gemm_*_{layouts}_align1")
    prepared = {tuple(dict(instance.signature.buffers)) for instance in instances}
    assert prepared == {tuple(f"conjugated_{name}" for name in names)}


def test_few_entries_are_unchecked(manifest):
    assert len(manifest.select(op="unchecked_gemm")) < 2_500


def test_only_can_implement_refuses_a_generated_kernel(manifest):
    instances = manifest.select(name=["cutlass*", "reduce_*"], op=["gemm", "reduce"])
    assert all(instance.decides_at_run_time for instance in instances)
    # The exceptions are what Hopper's compressor refuses, the grids that `can_implement` does not test, and
    # the alignment of the 2.x grouped kernels.
    guarded = [i for i in instances if i.requires and not i.name.endswith("_scheduleDevice")]
    conditions = {condition.partition(" * ")[0] for instance in guarded for condition in instance.requires}
    assert conditions == {"k % 2 == 0", "k % 4 == 0", "batch <= 65535", "n <= 65520", "m <= 65520"}
    swapped = [i.signature for i in guarded if i.requires[-1].startswith("m <=")]
    assert {(str(own.a), str(own.b)) for own in swapped} == {("tf32:row", "tf32:row")}
    persistent = [i for i in guarded if "_cooperative" in i.name or "_pingpong" in i.name]
    assert all("_sptensorop_" in instance.name for instance in persistent)
    assert sum(instance.op == "reduce" for instance in instances) == 6


@pytest.mark.parametrize(
    ("glob", "reason"),
    [
        ("cutlass3x_*_gemm_u2_f16_*", "using_u2"),
        ("cutlass_tensorop_s8_i16832gemm_s8_*_n32t32_*", "interleaved"),
        ("cutlass_tensorop_s16816gemm_planar_complex_bf16_*", "planar_complex"),
    ],
)
def test_what_cannot_be_described_is_listed_with_the_reason(manifest, glob, reason):
    instances = manifest.select(name=glob)
    assert {instance.op for instance in instances} == {"unchecked_gemm"}
    assert (
        muster.why_unsupported(instances[0], muster.Problem(m=128, n=128, k=128)) == f"requires not {reason}"
    )


def test_an_id_does_not_depend_on_where_the_catalogue_is(manifest, tmp_path):
    instance = manifest.get(AMPERE)
    pack = Path(instance.file)
    entry = next(line for line in pack.read_text().splitlines() if line.startswith(f'{{"name":"{AMPERE}"'))
    shutil.copytree(pack.with_name("2x"), tmp_path / "2x", ignore=shutil.ignore_patterns("cutlass", "cute"))
    (tmp_path / "pack.json").write_text(
        json.dumps({"muster": 1, "instances": [json.loads(entry.rstrip(","))]})
    )
    assert muster.Manifest.load([tmp_path / "pack.json"]).get(AMPERE).id == instance.id


def test_instances_keep_the_ids_of_the_first_release(manifest):
    """Users store ids. They cover the files in kernels/ that these are built from, so those cannot change."""
    released = {
        "cutlass_tensorop_f16_s16816gemm_f16_128x256_32x3_tn_align8": "c7124ebd3599457602248512",
        "reduce_add_linear_combination_f16_f16_f16": "69f90a4a7735db209880e96d",
        "cutlass_tensorop_u4_i16864gemm_u4_128x128_128x5_n64t64_align32": "3b9c9206dac391ce4533db8e",
        "rows_parallel_splitk_f16_*_h16816gemm_128x128_32x3_tn_align8": "9867843dc2184fbf8c5f875b",
        f"{HOPPER}f16_f16_f16_f16_f16_128x128x64_1x2x1_0_nnn_align8": "ff939b2c5dddb983d811f11c",
        f"add_{HOPPER}f16_*_128x256x64_*": "d11008fa31d27087f25e73c5",
    }
    assert {glob: manifest.select(name=glob)[0].id for glob in released} == released


@pytest.mark.parametrize("name", ["pack.json", "2x/gemm.cu", "2x/link.h"])
def test_a_damaged_catalogue_is_written_again(tmp_path, monkeypatch, name):
    writes = []

    def generator(command, **_):
        writes.append(pack := Path(command[-1]))
        shutil.rmtree(pack.parent, ignore_errors=True)
        (pack.parent / "2x").mkdir(parents=True)
        for file in (pack, pack.parent / "2x/gemm.cu"):
            file.write_text("whole")
        (pack.parent / "2x/link.h").symlink_to(pack)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", generator)
    file = catalogue.catalogue_pack().parent / name
    catalogue.catalogue_pack()
    assert len(writes) == 1
    file.unlink()
    file.write_text("whale")
    catalogue.catalogue_pack()
    assert file.read_text() == "whole"
