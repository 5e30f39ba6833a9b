from datetime import date
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import MusterError
from muster.files.globs import GlobIndex
from muster.files.known import FAILURES, KnownFailure, KnownFailures, parse_date, read_known
from muster_sweep.verdicts import Verdict

FILE = """\
muster: 1
failures:
  - name: gemm_*_tn
    Target: SM90
    verdict: Wrong, out of bounds
    reason: The last tile of k is dropped.
    expires: 2030-01-31
  -
  - {name: [one, acme/two], pack: ac*, reason: Driver bug, expires: 1 March 2030}
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "known.yaml").write_text(text)
        return read_known(tmp_path / "known.yaml")

    return from_text


def test_entries_know_their_file_and_line(read, tmp_path):
    first, *others = read(FILE)
    assert first == KnownFailure(
        name="gemm_*_tn",
        target="sm_90",
        verdicts=("wrong", "out_of_bounds"),
        reason="The last tile of k is dropped.",
        expires=date(2030, 1, 31),
        file=str(tmp_path / "known.yaml"),
        line=3,
    )
    assert [(entry.name, entry.line) for entry in others] == [("one", 9), ("acme/two", 9)]
    assert [first.expired(day) for day in (date(2030, 1, 31), date(2030, 2, 1))] == [False, True]
    assert [first.covers("hung"), others[0].covers("hung"), others[0].covers("passed")] == [
        False,
        True,
        False,
    ]
    assert read("muster: 1\nfailures:\n") == ()


def test_each_target_gets_an_entry(read):
    entries = read(FILE.replace("SM90", "sm_80, GFX9*"))
    assert [entry.target for entry in entries if entry.line == 3] == ["sm_80", "gfx9*"]


@pytest.mark.parametrize(
    ("instance", "names"),
    [
        (("any", "gemm_64_tn", "sm_90"), ["gemm_*_tn"]),
        (("any", "gemm_64_tn", "sm_90a"), []),
        (("acme", "one", "host"), ["one"]),
        (("other", "one", "host"), []),
        (("acme", "two", "host"), ["acme/two"]),
        (("acorn", "two", "host"), []),
    ],
)
def test_an_entry_must_fit_pack_name_and_target(read, instance, names):
    assert [entry.name for entry in KnownFailures(read(FILE)).matching(*instance)] == names


@given(st.lists(st.text("aab.*?[]!", max_size=6), max_size=30), st.lists(st.text("ab.[]", max_size=6)))
def test_the_index_agrees_with_trying_every_glob(globs, names):
    index = GlobIndex(globs)
    for name in names:
        assert index.matching(name) == {glob for glob in globs if glob == name or fnmatchcase(name, glob)}


@pytest.mark.parametrize(
    "text",
    [
        *("2030-03-25", "2030/3/25", "25/03/2030", "3/25/2030", "25.3.2030", "25 March 2030", 20300325),
        *("Mar 25th, 2030", "25-Mar-2030", "2030-03-25T00:00:00Z", "2030-03-25 12:30"),
        *("25 Marc 2030", "2030年3月25日", "2030_03_25", "25mar2030", "25 2030 3"),
    ],
)
def test_a_date_that_reads_one_way_is_accepted(text):
    assert parse_date(text) == date(2030, 3, 25)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "2030-01-31",
            "01/02/2030",
            ":7: expires: '01/02/2030' is ambiguous; write 2030-01-02 or 2030-02-01",
        ),
        ("2030-01-31", "25/03/30", ":7: expires: '25/03/30' is not a date; write it as year-month-day"),
        ("2030-01-31", "2030-02-30", "is not a date"),
        ("2030-01-31", "2030-31-01", "is not a date"),
        ("2030-01-31", "never", "is not a date"),
        ("2030-01-31", "March 2030", "is not a date"),
        ("2030-01-31", "Monday March 2030", "is not a date"),
        ("2030-01-31", "1 junk 2030", "is not a date"),
        ("2030-01-31", "45/03/0012", "is not a date"),
        ("2030-01-31", "", ":3: failures: the key 'expires' is missing"),
        ("The last tile of k is dropped.", "", "the key 'reason' is missing"),
        ("expires: 2030", "expiry: 2030", "did you mean 'expires'?"),
        ("Wrong,", "passed,", ":5: verdict: unknown failing verdict 'passed'"),
        ("name: gemm_*_tn", "name: *_tn", "a glob that starts with * needs quotes"),
        ("name: gemm_*_tn", "name: *gemm*", "a glob that starts with * needs quotes"),
        ("is dropped.", "is dropped: see the tracker", "a value that holds `: ` needs quotes"),
        ("Driver bug", "Driver bug, or ours", "YAML splits at every comma"),
        ("muster: 1", "muster: 2", "of version 1, not 2"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(MusterError) as error:
        read(FILE.replace(old, new))
    assert message in str(error.value)


def test_every_failing_verdict_can_be_named():
    assert set(FAILURES) == {verdict for verdict in Verdict if verdict.failed}
