import re

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from muster.terminal import one_line, printable
from muster_sweep.store.extents import Sizes
from muster_sweep.timing.bench_file import open_bench
from orchestrator.reporting.made_up import (
    HOSTILE,
    broken,
    cublas,
    hostile_results,
    rendered,
    result,
    timed,
    write_bench,
)

pytestmark = pytest.mark.slow


class Page:
    def __init__(self, browser, folder):
        self.browser, self._path = browser, folder / "report.html"

    def open(self, run):
        self._path.write_text(rendered(run, "html"), encoding="utf-8")
        self.browser.get(self._path.as_uri())

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.browser.execute_script(script, selector)

    def boxes(self, selector):
        return self.each(selector, "node.getBoundingClientRect().toJSON()")


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_failures_come_first_with_their_commands_and_maps(page, runs):
    page.open(runs([result("good"), result("bad", "wrong"), result("worse", "crashed")]))
    assert page.each("section:not([hidden]) h2") == ["Failures", "Coverage", "Instances"]
    assert page.each("#failures .command code") == [
        f"muster repro {n} --case m=1,n=8,k=8" for n in ("worse", "bad")
    ]
    output, bad, grid = (page.boxes(f".map .{part}")[0] for part in ("output", "bad", "grid"))
    column = output["width"] / 72
    assert (bad["left"], bad["right"]) == pytest.approx((output["right"] - column, output["right"]), abs=0.1)
    assert bad["height"] == pytest.approx(output["height"], abs=0.1)
    assert (grid["width"], grid["height"]) == pytest.approx((96 * column, 48 * column), abs=1)
    lines = page.find(".map .grid").get_attribute("d")
    assert (lines.count("H"), lines.count("V")) == (4, 4)
    ActionChains(page.browser).move_to_element(page.find(".map .output")).perform()
    assert re.fullmatch(r"\[(19|20), 3[56]\], tile \(1, 1\): right", page.find(".pointed").text)
    page.find("#failures .controls button:nth-of-type(3)").click()
    assert page.each("#failures h3 span:last-child") == ["bad"]


def test_the_imprecise_come_last_with_their_declarations_and_can_be_picked_out(page, runs):
    coarse = result("coarse", "wrong", numerics={"sum_dtype": "f16"}, largest=Sizes(4096, 2, 3, 1, 1))
    page.open(runs([coarse, result("bad", "wrong")]))
    assert page.each("#failures h3 span:last-child") == ["bad", "coarse"]
    assert page.each("#failures .controls > button") == ["all 2", "wrong 1", "only imprecise 1"]
    page.find("#failures .controls button:nth-of-type(3)").click()
    assert page.each("#failures .command code")[0] == "numerics: {sum_dtype: f16}"
    assert "m=4,096 n=2" in page.find("#failures .facts").text and "m=4,096 n=2" in page.find("header").text


def test_what_the_failures_share_is_pointed_out(page, runs):
    results = [result(f"{n}", "wrong" if n < 3 else "passed") for n in range(12)]
    page.open(runs(results, lambda r: {"stages": 5 if int(r.name) < 4 else 2}))
    assert page.each(".hint") == ["Every failure has stages: 5. Of the 9 that passed, 1 matches."]


def test_coverage_shows_gaps_and_leads_to_the_instances(page, runs):
    results = [
        *(
            result("f16_a"),
            result("f16_b", target="gfx942", carried=True),
            result("i8_a"),
            result("i8_b", "wrong"),
        ),
        *(result("f64_a", "known", reason="see the tracker"), result("f64_b", "no_device", target="gfx942")),
    ]
    page.open(runs(results, lambda r: {"a": r.name[:-2] + ":row"}))
    assert page.each(".matrix th.cell") == ["gfx942", "sm_90"]
    cells = page.each(".matrix td.cell > *", "`${node.className} ${node.textContent}`.trim()")
    assert cells == ["passed 1", "passed 1", "idle 0/1", "known 0/1", "gap", "failed 1/2"]
    assert "see the tracker" in page.find("#not-run").text
    assert page.each("#instances .row:nth-child(2) .badge") == ["passed", "carried"]
    page.find("#coverage input[type=checkbox]").click()
    assert page.each(".matrix td:nth-child(2)") == ["f64:row", "i8:row"]
    page.find(".matrix button.failed").click()
    assert page.each("#instances td.name") == ["i8_a", "i8_b"]
    page.find("#instances .row:nth-child(2)").send_keys(Keys.ENTER)
    assert page.find(".opened .command code").text.startswith("muster repro i8_b")


def test_a_table_of_100_000_rows_is_searched_and_sorted_in_a_small_document(page, runs):
    page.open(runs(result(f"kernel_{n}", "passed" if n % 100 else "wrong", cases=n) for n in range(100_000)))
    assert page.each(".count") == [
        "1\u201320 of 1,000 failures",
        "1 signature",
        "1\u201350 of 100,000 instances",
    ]
    assert len(page.each("*", "0")) < 2000
    page.find("#instances th:nth-child(6) button").click()
    page.find("#instances th:nth-child(6) button").click()
    page.find("#instances [aria-label='Next page']").click()
    assert page.find("#instances td.name").text == "kernel_99949"
    page.find("#instances input").send_keys("L_777 -7770")
    assert page.find("#instances .count").text == "1\u201350 of 99 instances"
    Select(page.find("select[name=verdict]")).select_by_value("wrong")
    assert page.each("#instances td.name") == []
    page.find("#instances input").send_keys("1")
    assert page.each("#instances td.name") == ["kernel_77700"]


def test_hostile_text_stays_text(page, runs, tmp_path):
    foreign = "img, b, h1 ~ h1, main script, main h1:not(:first-child), a:not([href^='#'])"
    page.open(
        runs(hostile_results(), lambda r: {"epilogue": r.name}, errors=tuple(HOSTILE), targets=(HOSTILE[1],))
    )
    assert page.each("#instances td.name")[::2] == list(map(printable, HOSTILE))
    assert page.each("#failures .command code") == list(map(one_line, HOSTILE))
    assert page.each("#failures > .card pre") == list(map(printable, HOSTILE))
    assert not page.each(foreign) and "owned" not in page.browser.title
    entries = [timed(text, 5, pack=text, role="both") for text in HOSTILE]
    page.open(open_bench(write_bench(tmp_path / "bench", {(8, 8, 8): entries}, HOSTILE[0])))
    assert page.each(".plot h3") == [HOSTILE[0]]
    assert not page.each(foreign) and "owned" not in page.browser.title


def test_the_page_follows_the_colour_scheme_and_has_a_switch(page, runs):
    def brightness():
        return int(re.findall(r"\d+", page.find("body").value_of_css_property("background-color"))[0])

    page.open(runs([]))
    assert page.find("h1").text == "NOTHING RAN" and brightness() > 200
    features = [{"name": "prefers-color-scheme", "value": "dark"}]
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    try:
        assert brightness() < 50
        page.find("#theme").click()
        assert brightness() > 200
    finally:
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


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
