"""Suites, reports and repros of instances that have groups or several outputs."""

import numpy as np
import pytest

from support.commands import GROUPED, Swept, muster, repro_arguments

pytestmark = pytest.mark.slow


def test_a_suite_gives_groups_as_a_layout_a_count_or_sizes(tmp_path):
    suite = tmp_path / "experts.muster.yaml"
    suite.write_text(
        f"""
        muster: 1
        packs: [{GROUPED}]
        tests:
          - {{name: sizes, groups: contiguous, sizes: [{{n: 3, k: 5, group_sizes: [4, 0, 7]}}]}}
          - {{name: count, gate: interleaved, groups: 6, group_sizes: skewed, sizes: [9x3x5]}}
          - {{name: min, op: reduce, reduction: min, types: ["(f32, f32, f32, row, row)"], sizes: [2x3x5]}}
        """
    )
    swept = Swept(tmp_path, suite, "-j", 1)
    assert (swept.status, swept.verdicts) == (0, dict.fromkeys(("contiguous", "routed", "least"), "passed"))
    assert "m=11 n=3 k=5 batch=6" in swept.text


def test_findings_name_their_groups_and_their_output_and_can_be_saved(tmp_path):
    source = GROUPED.with_name("kernels.cpp").read_text()
    source = source.replace(
        "+ bias[g * n + j]", "+ bias[(g - (g > 1 && ends[g - 1] == ends[g - 2])) * n + j]"
    )
    (tmp_path / "kernels.cpp").write_text(source.replace("!j || sum", "!j || -sum"))
    (pack := tmp_path / "pack.yaml").write_text(GROUPED.read_text())
    swept = Swept(tmp_path, pack, "--level", "quick", "-j", 1)
    failed = dict.fromkeys(("contiguous", "statistics"), "wrong")
    assert swept.verdicts == dict.fromkeys(swept.verdicts, "passed") | failed
    assert "after an empty one" in swept.text and "best[" in swept.text
    assert "after an empty one" in muster("report", swept.folder, "--format", "html").stdout

    def saved(name):
        command = repro_arguments(swept.results[name]["findings"][0]["repro"])
        assert muster(*command, "--save", tmp_path / f"{name}.npz").returncode == 1
        return np.load(tmp_path / f"{name}.npz")

    data = saved("contiguous")
    assert data["group_sizes"].tolist() in ([0, 0, 1], [1, 0, 1])
    ids = data["group_ids"]
    assert (
        np.einsum("mk,mkn->mn", data["a"][0], data["b"][ids]) + data["d0"][ids, 0] == data["expected"]
    ).all()
    data = saved("statistics")
    assert (data["total"] == data["expected_total"]).all() and (data["best"] != data["expected_best"]).any()
