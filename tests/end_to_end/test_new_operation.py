import tomllib

from support.commands import ROOT, SMALL_CASES, Swept, importing

EXAMPLE = ROOT / "examples" / "row_sum"


def test_the_example_adds_an_operation_and_its_planted_bug_is_caught(tmp_path):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["muster"].items()
    (installed := tmp_path / "row_sums-1.0.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: row-sums\nVersion: 1.0.0\n")
    (installed / "entry_points.txt").write_text(f"[muster]\n{name} = {module}\n")

    run = Swept(tmp_path, "--plugin", name, "-j", "1", *SMALL_CASES, env=importing(tmp_path, EXAMPLE))
    assert (run.status, run.verdicts) == (1, {"unrolled": "passed", "drops_tail": "wrong"}), run.text
    assert run.results["unrolled"]["cases"] > 20
