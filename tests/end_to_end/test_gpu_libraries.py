"""examples/gpu_libraries, as far as it works without the libraries that it describes."""

import importlib
import json
import sys

import pytest

import muster
from support import commands

EXAMPLE = commands.ROOT / "examples" / "gpu_libraries"
#: A stand-in for SGLang's file. Like the real one, it cannot be imported here.
INT8_KERNEL = """
import a_package_that_needs_a_gpu


@triton.jit
def _first(x):
    return x


first = _first


def build():
    @triton.autotune(configs=a_package_that_needs_a_gpu.CONFIGS, key=[])
    @triton.jit
    def _w8a8_block_int8_matmul(
        A, B, C, As, Bs, M, N, K, group_n, group_k, stride_am, stride_ak, stride_bk, stride_bn, stride_cm,
        stride_cn, stride_As_m, stride_As_k, stride_Bs_k, stride_Bs_n, BLOCK_SIZE_M: tl.constexpr,
        BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    ):
        tl.store(C, first(tl.load(As)))
"""


@pytest.fixture
def describe(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    yield importlib.import_module("describe")
    for file in EXAMPLE.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_the_pallas_pack_lints_clean_and_supports_its_problems():
    assert commands.muster("lint", EXAMPLE / "pallas.yaml").returncode == 0
    instances = list(muster.Manifest.load(packs=[EXAMPLE / "pallas.yaml"]))
    problems = [muster.Problem(m=2304, n=2816, k=448)] * 3 + [muster.Problem(m=40, n=256, k=64, groups=3)] * 2
    assert [muster.why_unsupported(*pair) for pair in zip(instances, problems, strict=True)] == [None] * 5


def test_a_kernel_and_its_tables_become_a_pack_without_an_import_of_their_library(describe, tmp_path):
    folder = tmp_path / "sglang/kernels/ops/gemm"
    (folder / "configs").mkdir(parents=True)
    (folder / "int8_kernel.py").write_text(INT8_KERNEL)
    with pytest.raises(ValueError, match="ships no such configuration"):
        list(describe.sglang_kernels.block_int8(tmp_path, "sm_90"))
    config = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128}
    (folder / "configs/NVIDIA_H100,int8_w8a8.json").write_text(json.dumps({"1": config, "2": config}))
    (instances,) = describe.sglang_kernels.block_int8(tmp_path, "sm_90")
    assert instances[0].tile == (16, 32, 128)
    assert (
        commands.muster("lint", muster.build(instances, tmp_path / "pack")).stdout == "1 instance: 1 sound\n"
    )


def test_the_readme_names_every_pack(describe):
    readme = (EXAMPLE / "README.md").read_text()
    assert [name for name in describe.PACKS if f"`{name}`" not in readme] == []
