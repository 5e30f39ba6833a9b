from pathlib import Path

import pytest

import muster as api
from muster_host import HostBackend
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver
from muster_sweep.checks.allocator import Allocator
from muster_sweep.checks.lease import host_memory
from support.commands import KERNELS, Swept, gemm, muster, write_pack

SOURCE = str(Path(__file__).with_name("large.cpp"))


def entry(symbol):
    args = ["ptr a", "ptr b", "ptr out", "i64 m", "i64 n", "i64 k"]
    step = {"library": {"source": SOURCE}, "symbol": symbol, "args": args, "returns": "void"}
    return gemm(symbol, a="i4:row", b="i4:col", out="i32:row", acc="i32", launch=[step])


@pytest.mark.slow
def test_an_index_that_wraps_at_2_to_the_32_is_caught_by_a_deep_case(tmp_path):
    instance, (device,) = api.define(**entry("wraps")), HostBackend().devices()
    cases = Deriver(instance, data_contract(instance), device, {}).derive("deep", 0).cases
    (case,) = (case for case in cases if case.m * case.k > 2**32)
    pack = write_pack(tmp_path, entry("wide"), entry("wraps"))
    right, wrong = (muster("repro", name, "--pack", pack, "--case", case) for name in ("wide", "wraps"))
    assert (right.returncode, wrong.returncode) == (0, 1), right.stdout + wrong.stdout
    assert f"wrong: out[{case.m - 1}, 0] is " in wrong.stdout and f"1 of {case.m:,} values" in wrong.stdout


def test_a_periodic_case_that_no_memory_holds_is_refused_and_the_next_still_runs():
    backend = HostBackend()
    (device,) = backend.devices()
    allocator, contract = (
        Allocator(backend.open(device), device, 0, 1 << 28),
        data_contract(api.define(**gemm())),
    )
    with pytest.raises(api.OutOfMemory, match="cannot spare"):
        allocator.allocate(contract, Case(host_memory() // 4096, 1, 1024, probe="periodic"))
    past_its_share = allocator.allocate(contract, Case(1 << 17, 1, 1024, probe="periodic"))
    assert past_its_share.buffers["a"].window.size > 1 << 28


def test_a_user_may_name_a_size_of_0_for_any_instance(tmp_path):
    pack = write_pack(tmp_path, gemm())
    run = Swept(tmp_path, "--pack", pack, "--m", "0,3", "--n", "0,2", "--k", "0")
    assert (run.status, run.results["gemm"]["cases"]) == (0, 8), run.text
    run = Swept(tmp_path, "--pack", pack, "--k", "0")
    assert run.status == 0 and run.results["gemm"]["cases"] > 50, run.text
    refused = muster("bench", "--pack", pack, "--m", "0", "--n", "2", "--k", "2", "--run", tmp_path / "bench")
    assert (refused.returncode, "is empty" in refused.stderr) == (2, True)


def test_a_work_limit_reports_large_derived_cases_as_not_run(tmp_path):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, gemm()), "--work-limit", 1000)
    assert run.status == 0 and run.results["gemm"]["not_run"] > 100
    assert "cases not run: past the work limit of 1,000 multiply-adds" in run.text


def test_what_a_void_function_leaves_in_the_status_register_is_ignored(tmp_path):
    args = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]
    step = {"library": {"source": str(KERNELS)}, "symbol": "returns_nothing", "args": args}
    entries = (gemm(returns, launch=[step | {"returns": returns}]) for returns in ("void", "status"))
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), "--level", "quick", "-j1")
    assert run.verdicts == {"void": "passed", "status": "crashed"}
