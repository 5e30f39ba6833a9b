"""The grouped kernels' library step, swept on the host around a stand-in for CUTLASS, and on a GPU."""

import json
import re
import shutil
from pathlib import Path

import pytest

import muster_cutlass
from muster_cutlass import grouped
from muster_cutlass.kernel import Kernel, Scales, Scheme, Tensor
from support.commands import ROOT, Swept

pytestmark = pytest.mark.slow

LISTED = (ROOT / "benchmarks" / "cutlass_grouped.txt").read_text().split()


def write_sources(folder):
    """The plugin's own, where a launch is a loop and CUTLASS's headers are empty."""
    for source in Path(muster_cutlass.__file__).with_name("kernels").iterdir():
        text = re.sub(r"(\w+)<<<(.*), 0, stream>>>(.*);", r"launch(\2, [&] { \1\3; });", source.read_text())
        (folder / source.name).write_text(text)
        for header in re.findall(r"#include <(cut.*)>", text):
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).touch()
    shutil.copy(Path(__file__).with_name("stand_in.h"), folder)
    (folder / "step.cpp").write_text('#include "stand_in.h"\n#include "grouped_3x.cu"\n')


def on_host(name, layouts=("row", "col"), block=None, is_swapped=False, is_scalar=False):
    a, b, d = (Tensor("f32", layout, 4) for layout in (*layouts, "col"))
    kernel = Kernel(
        name="Kernel",
        target="sm_90a",
        interface="3x",
        a=a,
        b=b,
        c=d,
        d=d,
        acc="f32",
        compute="f32",
        scales=Scales(Scheme.blockwise, "f32", block) if block else None,
        is_grouped=True,
        has_scalar_epilogue=is_scalar,
        tile=(16, 16, 16),
        stages=0,
        macros={},
        definition=";",
    )
    entry = grouped.gemm(kernel, is_swapped)
    defines = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), block or (1, 1, 1), strict=True))
    defines |= {"A_IS_ROW": int(a.layout == "row"), "B_IS_ROW": int(b.layout == "row")}
    defines["D_ALIGN"] = 1 if is_scalar else 4
    for step in (*entry["launch"], *entry.get("prepare", ())):
        step["library"] = {"source": "step.cpp", "defines": step["library"]["defines"] | defines}
    return entry | {"name": name, "target": "host"}


def test_each_group_gets_its_own_aligned_operands_and_scales(tmp_path):
    write_sources(tmp_path)
    instances = [
        on_host("plain"),
        on_host("swapped", is_swapped=True),
        on_host("a_runs_along_the_rows", ("col", "row"), is_scalar=True),
        on_host("scaled_by_row", block=(1, 8, 8), is_scalar=True),
        on_host("scaled_by_block", block=(8, 1, 8)),
    ]
    assert [instance["groups"]["align"] for instance in instances] == [4, 1, 4, 1, 8]
    (pack := tmp_path / "pack.json").write_text(json.dumps({"muster": 1, "instances": instances}))
    run = Swept(tmp_path, pack, "--level=quick")
    assert list(run.verdicts.values()) == ["passed"] * len(instances), run.text


@pytest.mark.gpu
@pytest.mark.parametrize("name", LISTED)
def test_a_sweep_passes_a_listed_kernel(tmp_path, name):
    run = Swept(tmp_path, "--plugin=cutlass", f"--name={name}")
    assert run.verdicts == {name: "passed"}, run.text
