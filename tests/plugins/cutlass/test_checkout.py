"""A checkout that the user names, and other architectures. The checkout is made of the wheel's files."""

import shutil
from pathlib import Path

import pytest

import muster
from muster_cutlass import settings
from muster_sweep.diagnosis.repro import this_program
from support.commands import muster as run
from support.programs import need

SIMT = "cutlass_simt_sgemm_128x128_8x2_nn_align1"


def make_checkout(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MUSTER_CUTLASS_DIR", raising=False)
        wheel = settings.tree()
    shutil.copytree(
        wheel.root / "include", root / "include", copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    ignored = shutil.ignore_patterns("source", "__pycache__")
    shutil.copytree(wheel.generator, root / "python" / "cutlass_library", ignore=ignored)
    return root


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.unlink()
    file.write_text(text.replace(old, new))


def listed():
    manifest = muster.Manifest.load(plugins=["cutlass"])
    assert not manifest.errors
    return {instance.name: instance.id for instance in manifest.select(name="cutlass*")}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MUSTER_CUTLASS_DIR", str(make_checkout(tmp_path / "my cutlass")))
    monkeypatch.setenv("MUSTER_CUTLASS_ARCHS", "50")
    return tmp_path / "my cutlass"


@pytest.mark.slow
def test_ids_follow_the_contents_of_a_checkout_and_not_its_place(checkout, tmp_path, monkeypatch):
    files, first = sorted(checkout.rglob("*")), listed()
    assert sorted(checkout.rglob("*")) == files
    (pack,) = tmp_path.glob("cache/cutlass/*/*/pack.json")
    written = pack.stat().st_mtime_ns

    (checkout / "include/cute/.layout.hpp.swp").write_text("an editor's")
    assert listed() == first
    edit(checkout / "include/cute/layout.hpp", "#pragma once", "#pragma once // edited")
    edited = listed()
    assert edited.keys() == first.keys()
    assert not set(edited.values()) & set(first.values())
    assert pack.stat().st_mtime_ns == written

    other = make_checkout(tmp_path / "other")
    edit(
        other / "python/cutlass_library/generator.py",
        "[128, 128, 8], 2, [4, 2, 1]",
        "[128, 128, 8], 2, [2, 2, 1]",
    )
    monkeypatch.setenv("MUSTER_CUTLASS_DIR", str(other))
    changed = {name for name, _ in listed().items() - first.items()}
    assert SIMT in changed
    assert all("_128x128_8x2_" in name for name in changed)


def test_a_build_reads_the_checkouts_headers_and_names_them_in_its_errors(checkout):
    need("gcc", "g++")
    edit(checkout / "include/cutlass/trace.h", "#pragma once", '#include "not_written_yet.h"')
    result = run("build", "--plugin=cutlass", f"--name={SIMT}", "--target=sm_80")
    assert result.returncode == 1
    assert f"{checkout}/include/cutlass/trace.h" in result.stderr
    assert "not_written_yet.h" in result.stderr


def test_a_generator_that_has_become_broken_is_named(checkout):
    assert SIMT in listed()
    (file := checkout / "python/cutlass_library/library.py").write_text("\nundefined\n")
    result = run("sweep", "--plugin=cutlass")
    assert result.returncode
    assert f'generator failed in "{file}", line 2: NameError' in result.stdout + result.stderr


def test_an_epilogue_that_the_plugin_does_not_know_is_not_taken_for_a_linear_one(checkout):
    with (checkout / "python/cutlass_library/generator.py").open("a") as generator:
        generator.write(
            "\nRelu = enum.Enum('Functor', 'LinearCombinationRelu').LinearCombinationRelu"
            "\nCreateGemmOperator.__defaults__ = (None, Relu, SwizzlingFunctor.Identity8)"
        )
    instance = muster.Manifest.load(plugins=["cutlass"]).get(SIMT)
    assert (instance.op, instance.requires) == ("unchecked_gemm", ("not of_unknown_kind",))


def test_a_folder_that_is_no_checkout_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CUTLASS_DIR", str(tmp_path))
    with pytest.raises(
        muster.MusterError, match=r"top of a CUTLASS checkout: .* has no include/cutlass/version\.h"
    ):
        settings.tree()


def test_a_repro_command_names_the_checkout_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTER_CUTLASS_DIR", "cutlass")
    monkeypatch.setenv("MUSTER_CUTLASS_ARCHS", "100a")
    assert {f"MUSTER_CUTLASS_DIR={tmp_path}/cutlass", "MUSTER_CUTLASS_ARCHS=100a"} <= set(this_program())


@pytest.mark.parametrize("text", ["90a;100a", "100a,90a", " SM_100A, sm90 ", "9.0a 10.0a", "90;100;100a;"])
def test_architectures_may_be_written_as_for_cmake_nvcc_or_pytorch(monkeypatch, text):
    monkeypatch.setenv("MUSTER_CUTLASS_ARCHS", text)
    assert settings.architectures() == ("90a", "100a")


@pytest.mark.parametrize("word", ["blackwell", "99a", "35", "gfx942", "80a"])
def test_an_unknown_architecture_is_refused(monkeypatch, word):
    monkeypatch.setenv("MUSTER_CUTLASS_ARCHS", f"90a,{word}")
    with pytest.raises(muster.MusterError, match=f"MUSTER_CUTLASS_ARCHS takes .* not '{word}'"):
        settings.architectures()


@pytest.mark.slow
def test_blackwells_kernels_are_listed_for_the_architecture_that_is_named(checkout, monkeypatch):
    with (checkout / "python/cutlass_library/generator.py").open("a") as generator:  # This saves time.
        generator.write(
            "".join(f"\ndel GenerateSM{number}" for number in (50, 60, 61, 70, 75, 80, 89, 90, 100))
        )
    monkeypatch.setenv("MUSTER_CUTLASS_ARCHS", "121")
    manifest = muster.Manifest.load(plugins=["cutlass"])
    assert not manifest.errors
    assert {instance.target for instance in manifest.select(name="cutlass*")} == {"sm_121a"}

    def scales(glob):
        instances = manifest.select(name=f"cutlass3x_sm120_*_gemm_{glob}", op="gemm")
        return {(str(own.scale), own.block) for i in instances for _, own in i.signature.quantized}

    assert scales("ue4m3xe2m1_*") == {("e4m3:col", (1, 16)), ("e4m3:row", (16, 1))}
    assert scales("ue8m0xe4m3_*") == {("e8m0:col", (1, 32)), ("e8m0:row", (32, 1))}
    assert scales("1x128f32xe4m3_128x128f32x*") == {("f32:col", (1, 128)), ("f32:row", (128, 128))}
    scaling = manifest.select(name="*_gemm_ue4m3xe2m1_*_epiVs*")
    assert {instance.requires for instance in scaling} == {("not scaling_output",)}
