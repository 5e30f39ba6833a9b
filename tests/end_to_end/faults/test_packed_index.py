from pathlib import Path

import pytest

import muster as api
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver
from support.commands import gemm, muster, write_pack

SOURCE = str(Path(__file__).with_name("packed_index.cu"))


def entry(symbol):
    args = ["ptr a", "ptr b", "ptr out", "i64 m", "i64 n", "i64 k"]
    step = {
        "module": {"source": SOURCE},
        "symbol": symbol,
        "grid": "8 * sm_count",
        "block": 256,
        "args": args,
    }
    return gemm(symbol, target="sm_90", a="i4:row", b="i4:col", out="i32:row", acc="i32", launch=[step])


@pytest.mark.slow
@pytest.mark.gpu
def test_an_index_that_wraps_at_2_to_the_32_is_caught_by_a_deep_case_on_a_gpu(tmp_path):
    pack = write_pack(tmp_path, entry("wide"), entry("wraps"))
    manifest = api.Manifest.load([pack])
    instance = manifest.get("wraps")
    device = manifest.devices.running(instance)[0]
    cases = Deriver(instance, data_contract(instance), device, {}).derive("deep", 0).cases
    (case,) = (case for case in cases if case.m * case.k > 2**32)
    right, wrong = (muster("repro", name, "--pack", pack, "--case", case) for name in ("wide", "wraps"))
    assert (right.returncode, wrong.returncode) == (0, 1), right.stdout + right.stderr + wrong.stdout
    assert "wrong: out[" in wrong.stdout
