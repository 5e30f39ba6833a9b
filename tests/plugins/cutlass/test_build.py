"""Building CUTLASS's kernels with nvcc, and sweeping them."""

import ctypes
import json

import pytest

from support.commands import ROOT, Swept, muster
from support.programs import need

pytestmark = pytest.mark.slow

AMPERE = "cutlass_tensorop_s16816gemm_f16_64x64_64x5_tn_align8"
SERIAL, PARALLEL = f"serial_splitk_{AMPERE}", f"rows_parallel_splitk_f16_{AMPERE}"
HOPPER = "cutlass3x_*_gemm_f16_f16_f32_f16_f16_128x128x64_2x1x1_0_tnn_align8_warpspecialized_epi_nosmem"
SPARSE = "cutlass_tensorop_s16832spgemm_f16_64x128_64x6_nn_align8"
QUANTISED = (ROOT / "benchmarks" / "cutlass_quantised.txt").read_text().split()

C_TYPES = {"ptr": ctypes.c_void_p, "i64": ctypes.c_int64, "i32": ctypes.c_int, "f32": ctypes.c_float}


def selecting(*names):
    return ["--plugin=cutlass", *(f"--name={name}" for name in names)]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    need("gcc", "g++")  # nvcc calls them.
    folder = tmp_path_factory.mktemp("pack")
    result = muster("build", *selecting(AMPERE, SERIAL, HOPPER), "--target=sm_90a", "-o", folder)
    assert result.returncode == 0, result.stderr
    return folder / "pack.json"


def refusal(pack, prefix, **sizes):
    """What an instance's `supports` says. Every argument but the sizes is 0."""
    (step,) = next(i for i in json.loads(pack.read_text())["instances"] if i["name"].startswith(prefix))[
        "launch"
    ]
    function = ctypes.CDLL(pack.with_name(step["library"]))[step["supports"]]
    function.restype = ctypes.c_char_p
    arguments = [argument.split(maxsplit=1) for argument in step["args"]]
    return function(*(C_TYPES[kind]((sizes | {"batch": 1}).get(name, 0)) for kind, name in arguments))


def test_a_built_pack_is_for_the_named_target_shares_its_libraries_and_lints(pack):
    instances = json.loads(pack.read_text())["instances"]
    assert sorted(instance["target"] for instance in instances) == ["sm_90", "sm_90", "sm_90a"]
    assert len(list(pack.parent.glob("*.so"))) == 2
    assert muster("lint", pack).returncode == 0
    broken = pack.with_name("broken.json")
    broken.write_text(pack.read_text().replace("cutlass_run", "cutlass_ran"))
    assert "cutlass_ran" in muster("lint", broken).stdout


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [
        (AMPERE, b"returning kErrorMisalignedOperand for A operand"),
        ("cutlass3x", b"Problem Size doesn't meet the minimum alignment requirements for TMA."),
    ],
)
def test_a_refusal_gives_the_reason_of_can_implement(pack, prefix, reason):
    assert refusal(pack, prefix, m=8, n=8, k=8) is None
    assert refusal(pack, prefix, m=8, n=8, k=7) == b"can_implement: " + reason


def test_a_sparse_kernel_and_its_compressor_are_one_library_that_lints(tmp_path):
    need("gcc", "g++")
    result = muster("build", *selecting(SPARSE), "--target=sm_80", "-o", tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("*.so"))) == 1
    assert muster("lint", pack := tmp_path / "pack.json").returncode == 0
    assert refusal(pack, SPARSE, m=32, n=8, k=64) is None
    assert refusal(pack, SPARSE, m=16, n=8, k=64) == b"can_implement: Error Misaligned Operand"


def test_a_missing_nvcc_is_named():
    result = muster("build", *selecting(AMPERE), "--target=sm_80", env={"NVCC": "no-such-nvcc"})
    assert result.returncode == 1
    assert "`no-such-nvcc` does not run" in result.stderr


@pytest.mark.gpu
def test_a_sweep_builds_on_first_use_and_passes_both_kinds_of_split(tmp_path):
    run = Swept(tmp_path, *selecting(AMPERE, SERIAL, PARALLEL))
    assert list(run.verdicts.values()) == ["passed"] * 3, run.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    "word",
    [
        "f32xe4m3",
        "_sclzr_128",
        "_s4_e4m3_",
        "_shfl_",
        "sptensorop",
        "16832spgemm",
        "gemm_u8_",
        "gemm_u4_",
        "z884",
        "1688bf16",
        "_ch_align1",
    ],
)
def test_a_sweep_passes_a_kernel_of_each_format(tmp_path, word):
    name = next(name for name in QUANTISED if word in name)
    run = Swept(tmp_path, *selecting(name), *["--batch=1"] * (word == "gemm_u4_"))
    assert run.verdicts == {name: "passed"}, run.text


@pytest.mark.gpu
def test_cutlass_misplaces_batches_of_4_bit_operands(tmp_path):
    name = next(name for name in QUANTISED if "gemm_u4_" in name)
    run = Swept(tmp_path, *selecting(name), "--level=quick")
    assert run.verdicts == {name: "out_of_bounds"}, run.text
