"""The `function` step of a pack."""

import sys

import pytest

import muster
from muster_sweep import sweep

PACK = """
muster: 1
defaults: {op: gemm, target: host, a: "f32:row", b: "f32:col", out: "f32:row", acc: f32}
instances:
"""
OPS = """
def matmul(a, b):
    if len(a) == 1:
        raise ValueError("one row")
    return a @ b * SCALE

def batched(a, b, batch):
    return a @ b
"""


def write(folder, scale, **steps):
    folder.mkdir()
    (folder / "pack_ops.py").write_text(f"SCALE = {scale}\n{OPS}")
    lines = [f"- {{name: {name}, launch: [{{arrays: numpy, {step}}}]}}\n" for name, step in steps.items()]
    (file := folder / f"{folder.name}.yaml").write_text(PACK + "".join(lines))
    return file


def test_each_pack_gets_the_module_beside_it_and_reading_imports_nothing(tmp_path):
    step = 'function: "pack_ops:matmul", refusals: ValueError'
    first = write(
        tmp_path / "first",
        1,
        right=step,
        batched='function: "pack_ops:batched", uses: [batch]',
        unsaid='function: "pack_ops:batched"',
        missing='function: "pack_ops:matmull"',
    )
    packs = [first, write(tmp_path / "second", 2, doubled=step)]
    manifest = muster.Manifest.load(packs)
    assert list(muster.Manifest.load(packs)) == list(manifest)
    results = {result.name: result for result in sweep(manifest, level="quick", workers=1).instances}
    assert {name: result.verdict for name, result in results.items()} == {
        "right": "passed",
        "batched": "passed",
        "unsaid": "load_error",
        "missing": "load_error",
        "doubled": "wrong",
    }
    assert results["right"].not_run > 0
    assert results["batched"].largest.batch > 1
    assert "`uses: [batch]`" in results["unsaid"].reason
    assert "has no attribute 'matmull'" in results["missing"].reason
    assert "pack_ops" not in sys.modules


def test_the_id_follows_the_modules_file(tmp_path):
    packs = [
        write(tmp_path / name, scale, it='function: "pack_ops:matmul"')
        for name, scale in zip("xyz", "112", strict=True)
    ]
    first, same, other = (instance.id for instance in muster.Manifest.load(packs))
    assert first == same != other


@pytest.mark.parametrize("name", ["pack_ops.matmul", "pack_ops:", "dir/pack_ops:matmul"])
def test_a_bad_name_is_refused(tmp_path, name):
    with pytest.raises(muster.MusterError, match="expected module:name"):
        muster.Manifest.load(write(tmp_path / "bad", 1, it=f'function: "{name}"'))
