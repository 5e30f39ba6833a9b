import pytest
import yaml

from support.commands import Swept, muster, numbered, write_pack

SIZES = ("--m", "5,7", "--n", 4, "--k", 4, "--level", "quick", "-j", 1)
WRONG = {"name": "k7", "verdict": "wrong", "reason": "tail of k", "expires": "2999-01-31"}
CRASH = {"name": "k[89]", "reason": "null pointer", "expires": "2999-01-31"}


def arguments(folder, *entries):
    (folder / "known.yaml").write_text(yaml.safe_dump({"muster": 1, "failures": list(entries)}))
    return "--pack", write_pack(folder, numbered(10)), *SIZES, "--known", folder / "known.yaml"


def test_known_failures_are_shown_with_their_reasons_and_do_not_fail_the_run(tmp_path):
    run = Swept(tmp_path, *arguments(tmp_path, WRONG, CRASH, WRONG | {"name": "not_selected"}))
    assert (run.status, [run.verdicts[f"k{i}"] for i in (7, 8, 9)]) == (0, ["known", "passed", "known"])
    assert "tail of k (until 2999-01-31)" in run.text
    assert run.results["k7"]["findings"][0]["verdict"] == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entries", "verdict", "message"),
    [
        ([WRONG | {"expires": "2001-01-31"}], "wrong", "'k7' expired on 2001-01-31: tail of k"),
        ([WRONG | {"verdict": "crashed"}], "wrong", "FAILED k7"),
        ([WRONG, WRONG | {"name": "k3"}], "known", "'k3' no longer fails (k3 passed)"),
    ],
    ids=["expired", "another failure", "now passes"],
)
def test_an_entry_that_no_longer_holds_fails_the_run(tmp_path, entries, verdict, message):
    run = Swept(tmp_path, *arguments(tmp_path, *entries, CRASH))
    assert (run.status, run.verdicts["k7"], message in run.text) == (1, verdict, True), run.text


@pytest.mark.slow
def test_a_glob_is_judged_on_all_shards_together(tmp_path):
    given = arguments(tmp_path, WRONG, CRASH, CRASH | {"name": "k[01]"})
    shards = [Swept(tmp_path, *given, "--shard", f"{number}/2") for number in (1, 2)]
    assert [shard.status for shard in shards] == [0, 0]
    merged = muster("merge", *(shard.folder for shard in shards), "--run", tmp_path / "merged")
    assert (merged.returncode, merged.stdout.count("no longer fails"), "'k[01]'" in merged.stdout) == (
        1,
        1,
        True,
    )
