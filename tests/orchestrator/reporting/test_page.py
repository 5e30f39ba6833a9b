import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from muster.terminal import one_line, printable
from muster_sweep.store.extents import Sizes
from muster_sweep.store.results import open_run
from muster_sweep.timing.bench_file import open_bench
from orchestrator.reporting.made_up import (
    HOSTILE,
    hostile_results,
    record,
    result,
    timed,
    write_bench,
)

pytestmark = pytest.mark.slow

WIDE = {
    "out": None,
    "quantized": {"b": {"scale": "f16:row", "block": [32, 1]}},
    "packing": {"b": "(k1 k2:4) (n1 n2:16) -> n1 k1 n2 k2"},
    "zero_padded": ["b"],
    "sparse": {"a": "2:4"},
    "broadcast": ["b"],
    "groups": {"layout": "routed", "top_k": 2},
    "gate": "halves",
    "outputs": {"amax": {"type": "f32:scalar", "value": "abs(result)", "reduction": "max"}},
    "reduction": "max",
}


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
    assert page.each(".hint:not(.notice)") == [
        "Every failure has stages: 5. Of the 9 that passed, 1 matches."
    ]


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
    assert page.each(".matrix th.cell span") == ["gfx942", "sm_90"]
    cells = page.each(".matrix td.cell > *", "`${node.className} ${node.textContent}`.trim()")
    assert cells == ["passed 1", "passed 1", "idle 0/1", "known 0/1", "gap", "failed 1/2"]
    assert "see the tracker" in page.find("#not-run").text
    assert page.each("#instances .row:nth-child(2) .badge") == ["passed", "carried"]
    assert page.each(".matrix th.cell small") == ["2 gaps", "1 gap"]
    page.find(".matrix th:last-child button").click()
    assert page.each(".matrix td .parts :nth-child(2)") == ["f64:row"]
    assert page.fragment == "#coverage?coverage.gaps=sm_90"
    Select(page.find("select[name=gaps]")).select_by_visible_text("Gaps on any target")
    assert page.each(".matrix td .parts :nth-child(2)") == ["f64:row", "i8:row"]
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
    page.search("instances", "*L_777* -7770*")
    assert page.find("#instances .count").text == "1\u201350 of 100 instances"
    Select(page.find("select[name=verdict]")).select_by_value("wrong")
    assert page.each("#instances td.name") == []
    page.find("#instances input").send_keys(Keys.LEFT, "1")
    assert page.each("#instances td.name") == ["kernel_77700"]
    page.find("#instances .row").click()
    assert page.contract(".opened")["id"] == "id-kernel_77700"


def test_hostile_text_stays_text(page, runs, tmp_path):
    foreign = "img, b, h1 ~ h1, main script, main h1:not(:first-child), a:not([href^='#'])"
    page.open(
        runs(hostile_results(), lambda r: {"epilogue": r.name}, errors=tuple(HOSTILE), targets=(HOSTILE[1],))
    )
    assert page.each("#instances td.name")[::2] == list(map(printable, HOSTILE))
    assert page.each("#failures .command code") == list(map(one_line, HOSTILE))
    assert page.each("#failures > .card pre") == list(map(printable, HOSTILE))
    assert not page.each(foreign) and "owned" not in page.browser.title
    for number, text in enumerate(HOSTILE[:2], 1):
        page.find(f"#instances .row:nth-child({2 * number - 1} of .row)").click()
        assert page.contract(".opened")["epilogue"] == text
        page.find("#instances .open").click()
    links = page.each("#failures .link", "node.hash")
    assert all(re.fullmatch(r"#failures\?failures\.open=[\w%+*.-]+", link, re.ASCII) for link in links)
    page.go(links[5])
    assert page.contract("#failures")["name"].startswith(r"\u001b[2J")
    names = "search", "open", "sort", "page", "verdict", "signature", "gaps", "kind"
    for text in (*HOSTILE[:2], "__proto__", "(["):
        choices = {f"{view}.{name}": text for view in ("failures", "coverage", "instances") for name in names}
        page.go(f"#{quote(text)}?{urlencode(choices)}")
        assert page.each("input, select[name=verdict]", "node.value") == [text] * 4
        assert page.each("#instances .notice") == [f"The link names {text}, which is not in this list."]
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


def test_every_target_is_in_view_beside_long_signatures(page, runs):
    keys = {"ds": ["e4m3fnuz:per_row"] * 3, "epilogue": " + ".join(["d0 * acc"] * 20), **WIDE}
    page.open(runs([result(f"k{n}", target=f"gfx{940 + n}:xnack-") for n in range(20)], lambda _: keys))
    (sheet,), cells = page.boxes("#coverage .sheet"), page.boxes(".matrix td.cell")
    assert len(cells) == 20 and cells[-1]["right"] <= sheet["right"] <= 1340


def test_a_search_matches_whole_terms_and_tiles_sort_as_numbers(page, runs):
    tiles = {"f16": [128, 64, 8], "bf16": [64, 128, 8], "e4m3": None, "e4m3fnuz": [64, 32, 8]}
    results = [result(name, "wrong", target="sm_90a" if name == "bf16" else "sm_90") for name in tiles]
    types = {"b": "i8:col", "out": "f32:row"}
    page.open(runs(results, lambda r: {"a": f"{r.name}:row", "tile": tiles[r.name], **types}))
    found = {
        "F16": ["f16"],
        "-f16 sm_90*": ["bf16", "e4m3", "e4m3fnuz"],
        "*f16": ["f16", "bf16"],
        "a=e4m3": ["e4m3"],
        "64x32": ["e4m3fnuz"],
        "-sm_90": ["bf16"],
        "28x64": [],
    }
    for section, names in ("instances", "td.name"), ("failures", "h3 span:last-child"):
        for query, expected in found.items():
            page.search(section, query)
            assert page.each(f"#{section} {names}") == expected, query
    assert "whole terms" in page.find("#failures .notice").text
    page.search("failures", "out[0, -bf16")
    assert page.find("#failures .count").text == "3 failures"
    page.search("coverage", "f16")
    assert page.each(".matrix td .parts :nth-child(2)") == ["f16:row"]
    page.go("#instances?instances.sort=tile")
    assert page.each("#instances td:nth-child(5)") == ["64x32x8", "64x128x8", "128x64x8", ""]


def test_links_reloading_and_back_keep_what_was_chosen(page, runs):
    def shown():
        return page.each("#instances .count, #instances .open .name, #instances [aria-sort]")

    page.open(runs(result(f"k{n}", "passed" if n % 4 else "wrong", cases=n + 1) for n in range(120)))
    page.find("#instances input").send_keys("passed")
    page.find("#instances th:nth-child(6) button").click()
    page.find("#instances [aria-label='Next page']").click()
    page.find("#instances .row").click()
    choices = "instances.search=passed&instances.sort=cases&instances.page=2&instances.open=lib%2Fk67"
    assert page.fragment == f"#instances?{choices}"
    page.browser.refresh()
    assert shown() == ["51\u201390 of 90 instances", "Cases", "k67"]
    page.find("nav a[data-section=coverage]").click()
    assert page.fragment == f"#coverage?{choices}" and page.is_in_view("#coverage")
    page.browser.execute_script("scrollTo(0, 0)")
    page.find("nav a[data-section=coverage]").click()
    assert page.is_in_view("#coverage")
    for expected in (
        ["51\u201390 of 90 instances", "Cases", "k67"],
        ["51\u201390 of 90 instances", "Cases"],
        ["1\u201350 of 90 instances", "Cases"],
        ["1\u201350 of 90 instances"],
        ["1\u201350 of 120 instances"],
    ):
        page.browser.back()
        assert shown() == expected
    assert page.each("#instances input", "node.value") == [""]
    page.browser.get("about:blank")
    page.go("#failures?failures.open=lib/k116")
    assert page.contract("#failures")["name"] == "k116" and page.is_in_view("#failures .open")
    page.find("#failures .open .heading button").click()
    assert page.fragment == "#failures?failures.page=2" and not page.each(".contract")


def test_an_opened_instance_shows_its_whole_contract(page, runs):
    steps = [{"library": "k.so", "symbol": "pack", "args": ["ptr b", "ptr blocks"], "when": None}]
    more = {"buffers": {"blocks": "34 * n"}, "prepare": steps, "let": {"magic": 2**63 + 1}, "requires": []}
    results = [result(f"{n}", "wrong" if n < 3 else "passed") for n in range(6)]
    page.open(runs(results, lambda r: WIDE | more if r.failed else {}), "#instances?instances.open=lib/0")
    contract = page.contract(".opened")
    assert contract.keys() == record(results[0], **WIDE | more).keys() - {"ds", "requires"}
    assert {key: contract[key] for key in ("out", "quantized", "prepare", "let")} == {
        "out": "null",
        "quantized": "b scale: f16:row block: [32, 1]",
        "prepare": "library k.so symbol pack args [ptr b, ptr blocks]",
        "let": "magic: 9223372036854775809",
    }
    details = page.each(".matrix .detail")
    assert details == page.each("#instances .open .detail") and len(details) == len(WIDE) - 1
    assert "groups: {layout: routed, top_k: 2}" in details
    assert "gate: halves" in page.each(".hint code")


def test_runs_of_the_first_release_open(page, tmp_path):
    stored = Path(__file__).parents[2] / "formats" / "1"
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database:
        database.executescript((stored / "sweep.sql").read_text())
    for run in open_run(tmp_path), open_bench(stored / "bench"):
        page.open(run)
        page.find("#instances .row").click()
        assert page.contract(".opened")["requires"] == "[k >= 2]"
        assert len(page.each("#instances .row")) == 3
