import pytest
from msgspec.structs import replace
from selenium.webdriver.support.select import Select

from muster_sweep.timing.bench_file import open_bench
from orchestrator.reporting.made_up import broken, cublas, timed, write_bench

pytestmark = pytest.mark.slow


def test_a_bench_run_is_plotted_against_cublas(page, tmp_path):
    problems = {
        (4096, 4096, 4096): [timed("fast", 200), timed("slow", 400), cublas(250)],
        (1024, 1024, 1024): [timed("slow", 10), cublas(8), broken("fast", repro="muster repro fast")],
    }
    page.open(open_bench(write_bench(tmp_path / "bench", problems)))
    assert page.each("#failures .command code") == ["muster repro fast"]
    assert page.each(".plot .ratio") == ["1.25×", "0.80×"]
    assert page.each(".bars text") == ["687", "550", "215", "268"]
    assert "1.00× cuBLAS" in page.find(".plot .controls").text
    best, baseline, tick = (page.boxes(f".bars rect.{part}")[0] for part in ("best", "baseline", "tick"))
    assert best["width"] / baseline["width"] == pytest.approx(1.25, abs=0.01)
    assert tick["left"] - best["left"] == pytest.approx(best["width"] / 2, abs=1)
    page.find(".plot .row:nth-child(2)").click()
    assert page.each("#instances td.name") == ["gemm_f16", "slow", "fast"]


def test_one_size_is_one_problem_whatever_its_scalars(page, tmp_path):
    reason = "out[0, 0] is 0.699999988079071"
    problems = {
        (64, 64, 64): [timed("plain", 5), broken("bad", reason=reason)],
        (64, 64, 64, ("alpha", 0.699999988079071), ("beta", 1)): [timed("fused", 4)],
        (64, 64, 64, ("groups", 3), ("group_sizes", "60+0+4")): [timed("grouped", 25_000)],
    }
    page.open(open_bench(write_bench(tmp_path / "bench", problems)))
    assert "on 2 problems" in page.find(".tally").text
    sizes = "m=64 n=64 k=64"
    assert page.each("select[name=problem] option")[1:] == [sizes, f"{sizes} groups=3 group_sizes=60+0+4"]
    assert page.each("#instances :is(th, td):nth-child(6)") == ["Median, µs", "5.00", "", "4.00", "25,000"]
    assert page.each("#failures pre") == [reason]
    Select(page.find("select[name=problem]")).select_by_value(sizes)
    assert page.each("#instances td.name") == ["plain", "bad", "fused"]
    assert page.each("#instances td.problem")[2] == f"{sizes} alpha=0.7 beta=1"
    page.search("instances", "alpha=0")
    assert page.each("#instances td.name") == []
    page.find(".plot .row:nth-child(3)").click()
    page.find("#instances .row").click()
    page.browser.refresh()
    assert page.each("#instances td.name") == [page.contract(".opened")["name"]] == ["grouped"]


def test_rough_and_noisy_times_are_marked_and_explained(page, tmp_path):
    jittery = replace(timed("jittery", 1), samples=(1e-6, 5e-6, 6e-6))
    problems = {
        (64, 64, 64): [timed("finalist", 5), timed("screened", 4.5, is_final=False), cublas(6)],
        (32, 32, 32): [timed("steady", 4), jittery],
    }
    page.open(open_bench(write_bench(tmp_path / "bench", problems, notes=("samples spread by 14%",))))
    note, noise = page.each("header .warning")
    assert note == "samples spread by 14%" and noise.startswith("In 1 of 2 rankings")
    assert page.each("#instances .row .badge:not(.passed)") == [
        *("best", "baseline", "dropped early"),
        *("best", "too noisy to rank"),
    ]
    assert page.each("#instances td:nth-child(6)")[:3] == ["5.00", "6.00", "≈4.50"]
    assert "screened shows ≈4.50 µs, but was dropped early" in page.find(".plot .aside").text
    assert "--no-drop" in page.find("#instances .explanation").text
