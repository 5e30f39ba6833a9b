import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options

from muster.terminal import command_line, one_line, printable
from muster_sweep.reporting.format_names import FORMATS
from muster_sweep.reporting.page.sweep import MOST_MAPPED
from muster_sweep.store.extents import Sizes
from muster_sweep.timing.bench_file import open_bench
from muster_sweep.verdicts import Finding, Verdict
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

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]")


def as_github_shows(markdown):
    """Raw HTML is let through, so that any that a name smuggled in shows as an element."""
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<body>{html.replace('<br>', '<br/>')}</body>")


def assert_only_our_markup(markdown):
    body = as_github_shows(markdown)
    ours = {"body", "h2", "h3", "h4", "p", "pre", "code", "table", "thead", "tbody", "tr", "th", "td", "br"}
    assert {element.tag for element in body.iter()} <= ours
    spans = ["".join(code.itertext()) for code in body.iter("code")]
    for code in body.iter("code"):
        code.text = ""
    assert not re.search("owned|@team|calc|`", "".join(body.itertext()))
    return spans


@pytest.fixture
def mixed(runs):
    return runs(
        [
            result("good"),
            result("old", carried=True),
            result("bad", "wrong"),
            result("excused", "known", reason="see the tracker"),
            result("far", "no_device", target="gfx942", reason="no AMD GPU"),
        ]
    )


@pytest.fixture
def hostile(runs):
    return runs(
        hostile_results(), lambda r: {"epilogue": r.name}, errors=tuple(HOSTILE), notes=tuple(HOSTILE)
    )


@pytest.fixture
def hostile_bench(tmp_path):
    entries = [timed(text, 5, pack=text) for text in HOSTILE]
    entries += [broken(text, reason=text, repro=text) for text in HOSTILE]
    return open_bench(write_bench(tmp_path, {(8, 8, 8): entries}, HOSTILE[3]))


def test_text_shows_carried_and_known_results_and_counts_them_last(mixed):
    lines = rendered(mixed, "text").splitlines()
    assert lines[2].split() == ["old", "lib", "sm_90", "passed", "10", "0", "carried"]
    assert lines[4].endswith("see the tracker") and "known: excused: see the tracker" in lines
    assert lines[-1] == "FAILED: 1 wrong, 1 known, 2 passed, 1 no_device; 1 carried; 40 cases in 1.5 s"


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_shard_says_which_it_is(runs, format):
    assert "Level default, shard 2/4, on cuda:0" in rendered(runs([result("x")], shard=(2, 4)), format)


def test_json_holds_every_result_and_its_map(mixed, runs):
    report = json.loads(rendered(mixed, "json"))
    assert (report["version"], report["cases"], report["exit_status"], report["carried"]) == (1, 40, 1, 1)
    assert [r["carried"] for r in report["instances"]] == [False, True, False, False, False]
    assert report["instances"][2]["findings"][0]["map"]["column_edges"] == [0, 71, 72]
    assert json.loads(rendered(runs([]), "json"))["instances"] == []


def test_every_format_sets_the_imprecise_apart_and_gives_the_largest_sizes(runs):
    numerics, line = {"flush": True, "function_error": 2e-5}, "numerics: {flush: true, function_error: 2e-05}"
    coarse = result("coarse", "wrong", numerics=numerics, largest=Sizes(4096, 2, 3, 1, 1))
    run = runs([coarse, result("bad", "wrong", largest=Sizes(1, 9, 3, 7, 1))])
    text = rendered(run, "text")
    assert text.index("FAILED bad") < text.index("FAILED coarse") < text.index(line)
    assert text.splitlines()[-1].startswith("FAILED: 2 wrong (1 only imprecise);")
    assert "Largest sizes reached: m=4,096 n=9 k=3 batch=7 split_k=1" in text.splitlines()
    report = json.loads(rendered(run, "json"))
    assert (report["imprecise"], report["verdicts"], report["largest"]["n"]) == (1, {"wrong": 2}, 9)
    assert [(r["numerics"], r["largest"]["m"]) for r in report["instances"]] == [(numerics, 4096), (None, 1)]
    rows = csv.DictReader(io.StringIO(rendered(run, "csv")))
    assert [(row["numerics"], row["largest_batch"]) for row in rows] == [(line, "1"), ("", "7")]
    failures, imprecise = rendered(run, "markdown").split("less precise than declared")
    assert ("### 1 failure" in failures, "coarse" in failures, line in imprecise) == (True, False, True)
    messages = [f.get("message") for f in ElementTree.fromstring(rendered(run, "junit")).iter("failure")]
    assert messages == [f"wrong (only imprecise): it passes with {line}", "wrong: out[0, 7] is 3"]


def test_csv_has_a_row_for_each_instance(mixed):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(rendered(mixed, "csv")))}
    assert [row["carried"] for row in rows.values()] == ["false", "true", "false", "false", "false"]
    assert rows["bad"]["repro"] == "muster repro bad --case m=1,n=8,k=8"
    assert rows["excused"]["reason"] == "see the tracker"
    assert rows["far"]["signature"] == "gemm a=f16:row b=f16:col out=f16:row acc=f32 epilogue=identity"


def test_junit_fails_failures_and_skips_known_ones(mixed):
    (suite,) = ElementTree.fromstring(rendered(mixed, "junit"))
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "1", "0", "2"]
    cases = {case.get("name"): case for case in suite}
    assert "$ muster repro bad" in cases["bad"].find("failure").text
    assert cases["excused"].find("skipped").get("message") == "known: see the tracker"
    assert "carried: true" in cases["old"].find("system-out").text.splitlines()
    assert [child.tag for child in cases["good"]] == ["system-out"]
    assert all(case.find("system-out").text.startswith("cases: ") for case in cases.values())


def test_junit_has_only_what_the_schema_of_jenkins_xunit_allows(mixed):
    totals, outcome = {"name", "time", "tests", "failures", "errors"}, ({"type", "message"}, set())
    allowed = {
        "testsuites": (totals, {"testsuite"}),
        "testsuite": (totals | {"skipped"}, {"testcase"}),
        "testcase": ({"name", "classname"}, {"failure", "error", "skipped", "system-out"}),
        "system-out": (set(), set()),
        **dict.fromkeys(("failure", "error", "skipped"), outcome),
    }
    for element in ElementTree.fromstring(rendered(mixed, "junit")).iter():
        attributes, children = allowed[element.tag]
        assert set(element.attrib) == attributes and {child.tag for child in element} <= children


@pytest.mark.parametrize(
    ("verdict", "fields"),
    [("no_device", {}), ("passed", {"errors": ("a plugin broke",)}), ("passed", {"targets": ("gfx942",)})],
)
def test_a_run_that_did_not_pass_is_never_green(runs, verdict, fields):
    run = runs([result("x", verdict)], **fields)
    assert ElementTree.fromstring(rendered(run, "junit")).get("errors") == "1"
    assert "✅" not in rendered(run, "markdown")


def test_markdown_leads_with_failures(mixed):
    body = as_github_shows(rendered(mixed, "markdown"))
    assert body.find("h2").text == "Muster sweep: ❌ failed" and "; 1 carried;" in body.find("p").text
    assert body.find("h3").text == "1 failure"
    assert body.findall("pre/code")[1].text == "muster repro bad --case m=1,n=8,k=8\n"
    rows = [["".join(cell.itertext()) for cell in row] for row in body.iter("tr")]
    assert ["known", "excused", "see the tracker"] in rows
    assert ["sm_90", "1", "2", "1", "0", "1", "40"] in rows


def test_markdown_fits_a_comment_however_much_there_is(runs):
    long = "长" * 5000
    findings = (Finding(Verdict.wrong, long, "m=1", "muster repro x"),)
    results = [result(f"{n}{long}", "wrong", findings=findings, target=f"{n}{long}") for n in range(150)]
    results += [result(f"k{n}{long}", "known", reason=f"{n}{long}") for n in range(150)]
    markdown = rendered(runs(results, errors=(long,) * 150, notes=(long,) * 150), "markdown")
    assert 30_000 < len(markdown.encode()) < 65_536
    shown = len(as_github_shows(markdown).findall("h4"))
    assert shown and f"… and {150 - shown} more." in markdown


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_lets_a_control_character_out(hostile, hostile_bench, format):
    assert not CONTROLS.search(rendered(hostile, format) + rendered(hostile_bench, format))


def test_hostile_text_comes_back_whole_from_json_and_xml(hostile, hostile_bench):
    assert [r["name"] for r in json.loads(rendered(hostile, "json"))["instances"]][::2] == HOSTILE
    for run in (hostile_bench, hostile):
        root = ElementTree.fromstring(rendered(run, "junit"))
        assert {e.tag for e in root.iter()} <= {
            *("testsuites", "testsuite", "testcase", "system-out", "failure", "error", "skipped")
        }
    failed = root.findall(".//failure/..")
    assert [case.get("name") for case in failed] == list(map(one_line, HOSTILE))
    assert [error.text for error in root.iter("error")] == list(map(printable, HOSTILE))


@pytest.mark.parametrize("which", ["hostile", "hostile_bench"])
def test_no_cell_is_a_formula(request, which):
    header, *rows = csv.reader(io.StringIO(rendered(request.getfixturevalue(which), "csv")))
    assert len(rows) == 2 * len(HOSTILE) and {len(row) for row in rows} == {len(header)}
    assert not [cell for row in rows for cell in row if cell.strip().startswith(("=", "+", "-", "@"))]
    assert "'" + HOSTILE[2] in [row[header.index("name")] for row in rows]


def test_hostile_text_stays_code_in_markdown(hostile, hostile_bench):
    spans = assert_only_our_markup(rendered(hostile, "markdown"))
    assert all(spans.count(one_line(text)) >= 6 for text in HOSTILE[:-1])
    assert HOSTILE[3] in assert_only_our_markup(rendered(hostile_bench, "markdown"))


def test_a_command_is_one_printable_line_that_a_shell_reads_back(tmp_path):
    line = command_line(["printf", "%s\\0", *HOSTILE])
    assert line == one_line(line)
    printed = subprocess.check_output(["bash", "-c", line], cwd=tmp_path).decode()
    assert printed.split("\0")[:-1] == HOSTILE and not list(tmp_path.iterdir())


def test_a_page_keeps_every_command_but_only_so_many_maps(runs):
    html = rendered(runs(result(f"k{n}", "wrong") for n in range(MOST_MAPPED + 5)), "html")
    assert html.count('"row_edges"') == MOST_MAPPED and f"muster repro k{MOST_MAPPED + 4} " in html


def test_one_long_name_does_not_pad_every_row(runs):
    assert (
        len(rendered(runs([result("x" * 100_000), *(result(str(n)) for n in range(100))]), "text")) < 130_000
    )


def test_a_bench_run_in_each_format(tmp_path):
    entries = [timed("fast", 200), timed("slow", 400), cublas(250), broken("bad", repro="muster repro bad")]
    run = open_bench(write_bench(tmp_path, {(4096, 4096, 4096): entries}))
    assert json.loads(rendered(run, "json"))["timings"][0]["speedup"] == pytest.approx(1.25)
    rows = list(csv.DictReader(io.StringIO(rendered(run, "csv"))))
    assert [row["name"] for row in rows] == ["fast", "gemm_f16", "slow", "bad"]
    assert float(rows[0]["tflops"]) == pytest.approx(687.2, abs=0.1)
    root = ElementTree.fromstring(rendered(run, "junit"))
    assert (root.get("tests"), root.get("failures")) == ("3", "1")
    markdown = rendered(run, "markdown")
    assert markdown.index("muster repro bad") < markdown.index(
        "| `lib/fast` | 200.0 us | 687.2 | 503.3 | 1.25× |"
    )
    assert "1.25x" in rendered(run, "text")
