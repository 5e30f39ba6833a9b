"""The plugin on a miniature tree, whose kernels are those of kernels.hip."""

import json
import os
import shutil
from pathlib import Path

import pytest

import amd_rig
from muster import Source
from muster_hip import HipBackend
from support.commands import Swept, importing, muster
from support.programs import need_simulated_devices

BF16 = "gfx942/bf16gemm/bf16gemm_fp32bf16.csv"
INT8 = "gfx942/i8gemm/i8gemm_bf16_perTokenI8.csv"
FLATMM = "flatmm_uk_gfx9_f16f8_128x256x128_1x4x1_16x16x32"
HEADER = "tile_m,tile_n,splitK,bpreshuffle,knl_name,co_name\n"
TABLES = {
    BF16: "knl_name,co_name,tn,tileM,tileN,pf,bPreshuffle,splitK,subK,bias\n"
    "bf16_plain,plain.co,1,16,128,3,0,0,64,0\n"
    "bf16_split,split.co,1,16,128,0,1,1,64,1\n",
    INT8: HEADER + "16,128,1,1,int8,int8.co\n",
    "gfx942/fp8gemm_blockscale/fp8gemm_bf16_blockscale.csv": HEADER + "16,128,1,1,fp8,fp8.co\n",
    "gfx942/f4gemm/f4gemm_bf16_per1x32Fp4.csv": HEADER.replace("_m", "_M", 1) + "16,128,1,1,fp4,fp4.co",
}
VARIANTS = (
    *("plain_f32", "plain_bf16", "split_f32", "split_f32_bias", "split_bf16", "split_bf16_bias"),
    *("int8", "int8_splitk", "fp8", "fp8_splitk", "fp4", "fp4_splitk", FLATMM),
)
NAMES = {f"gfx942_{variant}" for variant in VARIANTS}


@pytest.fixture(scope="module")
def code_object(tmp_path_factory):
    path = tmp_path_factory.mktemp("aiter") / "kernels.co"
    source = Source(str(Path(__file__).with_name("kernels.hip")), flags=("-fhip-kernel-arg-name",))
    HipBackend().compiler("gfx942").compile(source, path)
    return path


@pytest.fixture
def hsa(tmp_path, code_object):
    hsa = tmp_path / "my [tree]" / "hsa"
    for name, text in TABLES.items():
        (hsa / name).parent.mkdir(parents=True)
        (hsa / name).write_text(text)
        for module in (cell for cell in text.replace("\n", ",").split(",") if cell.endswith(".co")):
            shutil.copy(code_object, (hsa / name).with_name(module))
    shutil.copy(code_object, hsa / "gfx942" / f"{FLATMM}.co")
    return hsa


def pack_of(tree, folder):
    result = muster("aiter", os.path.relpath(tree, folder), cwd=folder)
    assert result.returncode == 0, result.stderr
    (folder / "elsewhere").mkdir(exist_ok=True)
    (pack := folder / "elsewhere" / "aiter.json").write_text(result.stdout)
    return pack


def test_a_trees_pack_has_every_variant_and_lints_clean(hsa, tmp_path):
    pack = pack_of(hsa.parent, tmp_path)
    assert {instance["name"] for instance in json.loads(pack.read_text())["instances"]} == NAMES
    linted = muster("lint", pack)
    assert (linted.returncode, linted.stdout.strip()) == (0, "13 instances: 13 sound")


@pytest.mark.slow
def test_kernels_that_follow_aiters_conventions_pass(hsa, tmp_path):
    need_simulated_devices()
    problems = tmp_path / "problems.csv"
    problems.write_text("m,n,k,split_k\n3,256,256,1\n17,128,256,2\n64,32,512,1\n32,64,512,2\n")
    options = "--problems", problems, "--level", "quick", "--checker", "numpy", "--timeout", 120, "-j", 1
    swept = Swept(tmp_path, pack_of(hsa, tmp_path), *options, env=amd_rig.environment("gfx942"))
    assert swept.verdicts == dict.fromkeys(NAMES, "passed"), swept.text


def test_gemms_that_are_left_out_are_named(hsa):
    for name in ("gfx942/i8gemm/unlisted.co", "gfx1250/f6gemm/new.co", "gfx942/pa/attention.co"):
        (hsa / name).parent.mkdir(parents=True, exist_ok=True)
        (hsa / name).touch()
    named = [line.split()[-1] for line in muster("aiter", hsa).stderr.splitlines()]
    assert named == ["gfx1250/f6gemm/new.co", "gfx942/i8gemm/unlisted.co"]


def test_lint_reports_a_bad_file_a_wrong_symbol_and_a_new_parameter(hsa, tmp_path):
    rows = ["int8,missing.co", "int8,pointer.co", "misspelt,misspelt.co", "int8_of_a_later_release,later.co"]
    (hsa / INT8).write_text(HEADER + "".join(f"16,128,0,1,{row}\n" for row in rows))
    (hsa / INT8).with_name("pointer.co").write_text("version of a large file that was not fetched")
    for name in ("misspelt.co", "later.co"):
        shutil.copy((hsa / INT8).with_name("int8.co"), (hsa / INT8).with_name(name))
    linted = muster("lint", pack_of(hsa, tmp_path))
    assert linted.returncode == 1
    assert "11 sound" in linted.stdout
    for cause in ("missing.co does not exist", "pointer.co is ", "misspelt", "no argument left"):
        assert cause in linted.stdout


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_pack(hsa):
    clean = muster("aiter", hsa).stdout
    saved = "\ufeff" + HEADER.upper().replace(",", ", ") + ',,,,,\n16, 128,1,1,"int8",int8.co\n\n'
    (hsa / INT8).write_text(saved, newline="\r\n")
    assert muster("aiter", hsa).stdout == clean


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (INT8, TABLES[INT8].replace(",", ";"), ".csv:2: the row has no co_name; columns are separated by"),
        (INT8, TABLES[INT8] + "wide,128,1,1,int8,int8.co", ".csv:3: tile_m is 'wide'"),
        (BF16, TABLES[BF16].replace("plain.co,1", "plain.co,0"), ".csv:2: tn is 0"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(hsa, name, text, message):
    (hsa / name).write_text(text)
    result = muster("aiter", hsa)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_folder_without_gemms_is_refused(tmp_path):
    assert "is no AITER tree" in muster("aiter", tmp_path).stderr
    (tmp_path / "hsa" / "gfx942").mkdir(parents=True)
    assert "lists no dense GEMM" in muster("aiter", tmp_path).stderr


@pytest.mark.parametrize("package", ["aiter_meta", "aiter"])
def test_the_plugin_finds_an_installed_aiter_without_importing_it(hsa, package):
    (hsa.parent / package).mkdir()
    (hsa.parent / package / "__init__.py").write_text("raise SystemExit")
    if package == "aiter_meta":
        shutil.move(hsa, hsa.parent / package)
    listed = muster("list", "--plugin", "aiter", "--format", "json", env=importing(hsa.parent))
    assert {instance["name"] for instance in json.loads(listed.stdout)} == NAMES


def test_without_aiter_the_plugin_says_how_to_use_a_checkout():
    result = muster("list", "--plugin", "aiter")
    assert "`muster aiter DIR`" in result.stdout + result.stderr
