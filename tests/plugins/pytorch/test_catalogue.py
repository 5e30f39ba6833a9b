"""The `torch` plugin."""

import pytest

import muster
from muster_sweep import sweep
from muster_torch import catalogue
from support.commands import muster as run_muster


@pytest.fixture
def manifest():
    pytest.importorskip("torch", reason="needs PyTorch, which ci/run installs")
    return muster.Manifest.load(plugins=["torch"])


def test_it_is_opt_in_and_listing_it_does_not_import_torch(manifest):
    assert not [instance for instance in muster.Manifest.load() if instance.plugin == "torch"]
    result = run_muster("list", "--plugin", "torch", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "mm_bf16_cpu" in result.stdout
    assert "torch._C" not in result.stderr


def test_a_build_for_cuda_adds_the_gpus_instances(monkeypatch):
    monkeypatch.setattr(catalogue, "version", lambda _: "2.11.0")
    instances = {entry["name"]: muster.define(**entry) for entry in catalogue.entries()}
    assert {instance.target for instance in instances.values()} == {"host", "sm_80", "sm_90a"}
    assert instances["mm_f16_cuda"].numerics.partial == "f16"
    assert instances["mm_f16_cpu"].numerics.partial == "f32"


@pytest.mark.slow
def test_every_operation_on_the_cpu_meets_its_contract(manifest):
    """The sizes avoid the two faults that the manual records."""
    run = sweep(
        manifest,
        manifest.select(target="host"),
        problems=muster.Problem(5, 16, 256),
        level="quick",
        workers=1,
    )
    assert [result.verdict for result in run.instances] == ["passed"] * 51


@pytest.mark.gpu
def test_on_a_gpu_only_the_documented_faults_fail_the_default_level(manifest):
    run = sweep(manifest, [instance for instance in manifest if instance.target != "host"])
    assert len(run.instances) == 58
    documented = ("int_mm_i8", "grouped_mm_bf16", "sparse_mm_")  # A later PyTorch may have mended them.
    others = [result for result in run.instances if not result.name.startswith(documented)]
    assert {result.name: result.findings for result in others if result.verdict != "passed"} == {}
