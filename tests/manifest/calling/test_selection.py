"""Selections: their file, and which entry a call takes."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import muster
from muster.calling.selection_file import Winner, read_selection, write_selection
from muster_host import HostBackend
from support.commands import KERNELS, gemm, kernel, write_pack

HERE = HostBackend().devices()[0].name


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("selection") / "kernels.so"
    subprocess.run(["c++", "-shared", "-fPIC", KERNELS, "-o", path], check=True)
    return path


def entry(name, module="kernels.so", **keys):
    return gemm(name, launch=[kernel(module=module)], **keys)


ENTRIES = [
    entry("small", "small.so", tile=[1, 1, 1]),
    entry("large", tile=[2, 2, 2]),
    entry("even", requires=["k % 2 == 0"]),
    entry("relu", epilogue="relu(acc)"),
    *(entry(layout, epilogue="add", ds=[f"f32:{layout}"]) for layout in ("per_row", "per_col")),
    entry("foreign", target="gfx942"),
]


@pytest.fixture
def select(tmp_path, built):
    """Writes a selection of `(name, size)` or `(name, size, other fields)`, and returns its path."""
    (folder := tmp_path / "work").mkdir()
    for name in ("kernels.so", "small.so"):
        shutil.copy(built, folder / name)
    manifest = muster.Manifest.load([pack := write_pack(folder, *ENTRIES)])

    def winner(name, size, fields=None):
        instance = manifest.get(name)
        known = {"signature": str(instance.signature), "id": instance.id, "name": name, "pack": instance.pack}
        return Winner(
            **known | dict.fromkeys("mnk", size) | {"seconds": 1.0, "device": HERE} | (fields or {})
        )

    def select(*winners):
        write_selection(path := folder / "chosen" / "best.json", [winner(*each) for each in winners], [pack])
        return path

    return select


def arrays(size, dtype="f4"):
    a = np.arange(size * size, dtype=dtype).reshape(size, size) % 3
    return a, a.copy().T, np.empty_like(a)


def taken(selection, size):
    a, b, out = arrays(size)
    assert (selection(a, b, out=out) == a @ b).all()
    return selection.which(a, b, out=out).name


def change(path):
    shutil.copy(path, new := path.with_suffix(".new"))
    with new.open("ab") as file:
        file.write(b"\0")
    new.replace(path)


def test_a_shape_takes_the_nearest_entry_that_supports_it(select):
    selection = muster.Selection(select(("small", 4), ("even", 16), ("large", 100)))
    expected = {4: "small", 6: "small", 16: "even", 30: "even", 17: "small", 31: "large", 64: "large"}
    assert {size: taken(selection, size) for size in expected} == expected


def test_this_device_model_comes_first_and_other_targets_never(select):
    other = {"device": "another model"}
    selection = muster.Selection(select(("even", 64), ("small", 8, other), ("foreign", 9, other)))
    assert [taken(selection, size) for size in (8, 9)] == ["even", "small"]


def test_a_split_that_does_not_suit_a_shape_is_dropped(select):
    assert taken(muster.Selection(select(("large", 8, {"split_k": 4}))), 8) == "large"


def test_a_selection_moves_with_its_packs_and_survives_a_renaming(select, tmp_path):
    select(("small", 4))
    (moved := tmp_path / "moved").mkdir()
    (tmp_path / "work").rename(moved / "work")
    write_pack(moved / "work", ENTRIES[0] | {"name": "tiny"})
    assert taken(muster.Selection(moved / "work/chosen/best.json"), 4) == "tiny"


def test_a_changed_binary_invalidates_its_entries(select):
    path = select(("small", 4), ("large", 100))
    change(path.parents[1] / "small.so")
    with pytest.warns(UserWarning, match="the binary or contract of test/small has changed"):
        selection = muster.Selection(path)
    assert (len(selection.stale), taken(selection, 4)) == (1, "large")
    (path.parents[1] / "test.yaml").unlink()
    with pytest.warns(UserWarning), pytest.raises(muster.MusterError, match=r"test\.yaml does not exist"):
        muster.Selection(path)


def test_a_binary_that_changes_under_a_running_program_is_not_confused_with_the_old(select):
    path = select(("small", 4), ("large", 100))
    selection = muster.Selection(path)
    taken(selection, 4)
    for name in ("small.so", "kernels.so"):
        change(path.parents[1] / name)
    with pytest.raises(muster.LoadError, match="large has changed since it was chosen"):
        taken(selection, 100)
    a, b, out = arrays(4)
    muster.Caller(muster.Manifest.load([path.parents[1] / "test.yaml"]).get("small"))(a, b, out=out)
    assert (out == a @ b).all()


def test_signatures_that_arrays_cannot_tell_apart_need_a_filter(select):
    path = select(("small", 4), ("relu", 4))
    with pytest.raises(muster.MusterError, match="several signatures for these arrays"):
        taken(muster.Selection(path), 4)
    assert taken(muster.Selection(path, epilogue="relu(acc)"), 4) == "relu"
    with pytest.raises(muster.MusterError, match="no entry that passes the filters"):
        muster.Selection(path, op="reduce")


def test_a_vector_that_could_run_along_either_axis_needs_two_dimensions(select):
    selection, (a, b, out) = muster.Selection(select(("per_row", 4), ("per_col", 4))), arrays(4)
    bias = np.ones(4, "f4")
    with pytest.raises(muster.MusterError, match=r"give it the shape \(m, 1\) or \(1, n\)"):
        selection.which(a, b, bias, out=out)
    assert selection.which(a, b, bias[:, None], out=out).name == "per_row"
    assert selection.which(a, b, bias[None], out=out).name == "per_col"


def test_arrays_that_no_entry_takes_are_explained(select):
    selection = muster.Selection(select(("even", 4)))
    a, b, out = arrays(4, "f2")
    with pytest.raises(muster.Unsupported, match=r"no entry for these arrays\ngemm .*: a is float16"):
        selection(a, b, out=out)
    with pytest.raises(muster.Unsupported, match="even: requires k % 2 == 0"):
        taken(selection, 5)


def test_the_fastest_of_two_winners_is_kept(select):
    path = select(("small", 4, {"seconds": 0.5}), ("large", 4))
    assert [winner.name for winner in read_selection(path).winners] == ["small"]
    assert json.loads(path.read_text())["packs"] == ["../test.yaml"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"muster_selection": 2}', "version 2, and this Muster reads version 1"),
        ('{"muster": 1, "instances": []}', "not a selection"),
        ('{"muster_selection": 1, "winners": [{"m": 0}]}', r"winners\[0\]\.m"),
        ('{"muster_selection": 1, "win', "Unterminated"),
    ],
)
def test_a_file_that_is_no_selection_is_refused(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(muster.MusterError, match=cause):
        muster.Selection(tmp_path / "bad.json")
