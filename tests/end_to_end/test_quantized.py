"""Suites, reports and repros of instances that have quantised, packed or prepared operands."""

import numpy as np
import pytest

from support import modules
from support.commands import QUANTIZED, Swept, gemm, muster, repro_arguments, write_pack

pytestmark = pytest.mark.slow


def test_a_suite_matches_by_the_keys_that_it_gives(tmp_path):
    suite = tmp_path / "formats.muster.yaml"
    suite.write_text(
        f"""
        muster: 1
        packs: [{QUANTIZED}]
        sizes: [5x9x36]
        tests:
          - {{name: plain, types: ["(f32, f32, f32, f32, row, col, row)"], sparse: {{b: "2:4"}}}}
          - {{name: shared, broadcast: [b, scale_b, zero_b, offset_b]}}
          - name: coarse
            types: ["(i8, i8, f32, f32, row, col, row)"]
            quantized: {{b: {{scale: "f32:col", block: [128, 128]}}}}
        """
    )
    swept = Swept(tmp_path, suite, "-j", 1)
    assert (swept.status, swept.verdicts) == (1, {"compressed": "passed", "nibbles": "passed"})
    assert "blockwise" in swept.text and "block: [16, 8]}}, not {b:" in swept.text


def test_a_wrong_block_is_reported_and_its_case_saved(tmp_path):
    pack = tmp_path / "pack.yaml"
    source = QUANTIZED.with_name("kernels.cpp")
    pack.write_text(QUANTIZED.read_text().replace("[1, 16]", "[1, 8]").replace("kernels.cpp", str(source)))
    swept = Swept(tmp_path, pack, "--level", "quick", "-j", 1)
    assert swept.verdicts == dict.fromkeys(swept.verdicts, "passed") | {"blockwise": "wrong"}
    assert "the fault lies past the first block of k" in swept.text
    assert "block: [1, 8]" in muster("report", swept.folder, "--format", "html").stdout

    saved = tmp_path / "case.npz"
    command = repro_arguments(swept.results["blockwise"]["findings"][0]["repro"])
    assert muster(*command, "--save", saved).returncode == 1
    data = np.load(saved)
    a, b = data["a"][0], data["b"][0]
    scale_a = data["scale_a"][0].repeat(8, 1)[:, : len(b)]
    scale_b = data["scale_b"][0].repeat(16, 0).repeat(8, 1)[: len(b), : b.shape[1]]
    assert ((a * scale_a) @ (b * scale_b) == data["expected"][0]).all()
    assert (data["out"] != data["expected"]).any()


def test_a_packer_that_overruns_the_workspace_is_out_of_bounds(tmp_path):
    text = 'extern "C" int pack(char *workspace) { workspace[4] = 1; return 0; }'
    step = {
        "library": str(modules.build(tmp_path / "k.so", text)),
        "symbol": "pack",
        "args": ["ptr workspace"],
    }
    pack = write_pack(tmp_path, gemm(workspace=4, buffers={"own": 4}, prepare=[step]))
    run = Swept(tmp_path, "--pack", pack, "--level", "quick", "-j", 1)
    assert run.verdicts == {"gemm": "out_of_bounds"} and "writes byte 4 of a workspace of 4" in run.text
