"""A result also belongs to the files that an instance opened as it ran."""

import json
import os
import shutil

import numpy as np
import pytest

import muster as api
import muster_sweep
from muster.calling.selection_file import read_selection
from muster_sweep.store import schema
from muster_sweep.store.merging import merge
from support import modules
from support.commands import gemm, kernel, muster, write_pack
from support.selections import assert_stale

pytestmark = pytest.mark.slow

SMALL = {"problems": api.Problem(5, 4, 4), "level": "quick", "workers": 1}
TINY = ["m < 3", "n < 3", "k < 5"]
#: Each is the C++ of a `scale`, which is the number in the file `scale` beside the module.
READERS = {
    "in its first call": 'static float scale() { static float kept = number_in("scale"); return kept; }',
    "as it is loaded": 'static float kept = number_in("scale"); static float scale() { return kept; }',
    "in a thread": """static float scale() {
      static float kept = std::async(std::launch::async, number_in, "scale").get(); return kept; }""",
    "in a program": """static float scale() {
      static float kept = system(("grep -qs 1 " + beside("scale")).c_str()) ? 2 : 1; return kept; }""",
}
_READING = """
#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>
#include <cstdlib>
#include <fstream>
#include <future>
static std::string beside(const char *name) {
  if (getenv("SCALES")) return getenv("SCALES") + ("/" + std::string(name));
  Dl_info info;
  dladdr((void *)beside, &info);
  std::string own = info.dli_fname;
  return own.substr(0, own.rfind('/') + 1) + name;
}
static float number_in(const char *name) {
  float value = 0;
  std::ifstream(beside(name)) >> value;
  return value;
}
"""


def scaled_pack(folder, scale, **keys):
    """A GEMM that multiplies by `scale()`, which as a macro may read `k`."""
    body = f"return scale() * [&] {{ {modules.GOOD} }}();"
    dot = f"static float dot(const float *a, const float *b, int k) {{ {body} }}"
    modules.build(folder / "k.so", f"{_READING}{scale}\n{dot}{modules.GEMM}", "-ldl", "-pthread")
    (folder / "scale").write_text("1")
    return write_pack(folder, gemm(launch=[kernel(module="k.so")], **keys))


def swept(pack, run, **options):
    run = muster_sweep.sweep(api.Manifest.load([pack]), run=run, **SMALL, **options)
    (outcome,) = {"carried" if result.carried else result.verdict for result in run.instances}
    return outcome


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return scaled_pack(tmp_path_factory.mktemp("built"), READERS["in its first call"]).parent


@pytest.fixture
def pack(built, tmp_path):
    return shutil.copytree(built, tmp_path / "tree") / "test.yaml"


def test_a_pass_is_carried_until_a_library_that_it_opened_changes(tmp_path):
    pack = write_pack(
        tmp_path, gemm(launch=[kernel(module=str(modules.with_opened_library(tmp_path, modules.GOOD)))])
    )
    first, second, third = (tmp_path / name for name in "abc")
    assert (swept(pack, first), swept(pack, second, since=first)) == ("passed", "carried")
    modules.build_dot(tmp_path, modules.BAD)
    assert swept(pack, third, since=second) == "wrong"
    assert swept(pack, first, resume=True) == "wrong"


@pytest.mark.parametrize("when", list(READERS)[1:])
def test_a_data_file_counts_whoever_reads_it(tmp_path, when):
    pack = scaled_pack(tmp_path, READERS[when])
    assert swept(pack, first := tmp_path / "a") == "passed"
    assert swept(pack, tmp_path / "b", since=first) == "carried"
    (tmp_path / "scale").write_text("2")
    assert swept(pack, tmp_path / "c", since=first) == "wrong"


def test_a_file_that_appears_counts_and_one_that_it_writes_does_not(tmp_path):
    scale = """static float look() {
      std::ofstream(beside("log"), std::ios::app) << 1;
      number_in("log");
      int entries = 0;
      DIR *folder = opendir(beside("patches").c_str());
      while (readdir(folder)) entries++;
      closedir(folder);
      return entries == 2 && access(beside("override").c_str(), F_OK) ? 1 : 2; }
    static float scale() { static float kept = look(); return kept; }"""
    pack = scaled_pack(tmp_path, scale)
    (tmp_path / "patches").mkdir()
    assert swept(pack, first := tmp_path / "a") == "passed"
    assert swept(pack, tmp_path / "b", since=first) == "carried"
    for file in (tmp_path / "override", tmp_path / "patches" / "new"):
        file.touch()
        assert swept(pack, tmp_path / f"with-{file.name}", since=first) == "wrong"
        file.unlink()


def test_a_file_that_it_reads_and_then_writes_back_counts(tmp_path):
    scale = """static float scale() {
      static float kept = number_in("scale"); std::ofstream(beside("scale")) << kept; return kept; }"""
    pack = scaled_pack(tmp_path, scale)
    assert swept(pack, first := tmp_path / "a") == "passed"
    (tmp_path / "scale").write_text("2")
    assert swept(pack, tmp_path / "b", since=first) == "wrong"


def test_a_copy_is_judged_by_the_files_beside_it(tmp_path, pack):
    assert swept(pack, first := tmp_path / "a") == "passed"
    copy = shutil.copytree(pack.parent, tmp_path / os.fsdecode(b"caf\xe9")) / pack.name
    assert swept(copy, tmp_path / "b", since=first) == "carried"
    copy.with_name("scale").unlink()
    assert swept(copy, tmp_path / "c", since=first) == "wrong"


def test_a_variable_that_leads_elsewhere_is_a_change(tmp_path, pack, monkeypatch):
    monkeypatch.setenv("SCALES", str(pack.parent))
    assert swept(pack, first := tmp_path / "a") == "passed"
    monkeypatch.setenv("SCALES", str(tmp_path))
    assert swept(pack, tmp_path / "b", since=first) == "wrong"


def test_what_muster_opens_after_a_crash_is_not_the_instances(tmp_path):
    pack = scaled_pack(tmp_path, 'static float scale() { number_in("scale"); abort(); }')
    assert swept(pack, tmp_path / "a") == "crashed"
    with schema.reading(tmp_path / "a") as database:
        paths = {path for _, text in schema.opened_rows(database) for path, _ in json.loads(text)["files"]}
    assert paths == {str(tmp_path / "scale")}


def test_a_merged_run_keeps_what_its_shards_opened(tmp_path, pack):
    assert swept(pack, tmp_path / "shard", shard=(1, 1)) == "passed"
    merge([tmp_path / "shard"], tmp_path / "merged")
    pack.with_name("scale").write_text("2")
    assert swept(pack, tmp_path / "later", since=tmp_path / "merged") == "wrong"


def lacking(folder, monkeypatch, *functions):
    """Have these of seccomp's functions fail in new processes."""
    lines = [f"seccomp.{name} = lambda: None" for name in functions]
    (folder / "sitecustomize.py").write_text(
        "\n".join(["from muster_sweep.execution import seccomp", *lines])
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_where_the_system_hides_what_is_opened_nothing_that_may_open_is_carried(tmp_path, pack, monkeypatch):
    lacking(tmp_path, monkeypatch, "install")
    assert swept(pack, first := tmp_path / "a") == "passed"
    assert swept(pack, second := tmp_path / "b", since=first) == "passed"
    assert "did not let Muster see them" in muster_sweep.open_run(second).notes[0]


def test_a_selection_holds_what_its_winner_opens_at_the_size_that_it_won(tmp_path):
    folder, a, out = tmp_path / "tree", np.ones((2, 1234), "f4"), np.zeros((2, 2), "f4")
    scale = 'static float far() { static float kept = number_in("scale"); return kept; }\n'
    pack = scaled_pack(folder, scale + "#define scale() (k == 1234 ? far() : 1)", requires=["m < 9", "n < 9"])
    assert muster("bench", pack, "--m", 2, "--n", 2, "--k", 1234, "--run", tmp_path / "timed").returncode == 0
    assert muster("select", tmp_path / "timed", cwd=folder).returncode == 0
    (opened,) = read_selection(folder / "selection.json").opened.values()
    assert [path for path, _ in opened.files] == [str(folder / "scale")]

    folder = folder.rename(tmp_path / "deployed")
    live = api.Selection(path := folder / "selection.json")
    (folder / "scale").write_text("2")
    change = f"{folder / 'scale'}, which it opens as it runs, has changed"
    with pytest.raises(api.LoadError, match=change):
        live(a, a.T, out=out)
    assert_stale(path, change)

    (folder / "scale").write_text("1")
    assert (live(a, a.T, out=out) == 1234).all()
    released = {key: value for key, value in json.loads(path.read_text()).items() if key != "opened"}
    path.write_text(json.dumps(released))
    assert not api.Selection(path).stale


def selected(folder, *packs):
    assert muster("bench", *packs, "--m", 2, "--n", 2, "--k", 4, "--run", "timed", cwd=folder).returncode == 0
    return muster("select", "timed", "--accept-noise", cwd=folder)


def test_without_notifications_a_selection_still_holds_what_its_winner_opens(tmp_path, monkeypatch):
    lacking(tmp_path, monkeypatch, "install")
    scale = """static float scale() {
      static std::string search = "grep -qs 1 " + beside("scale");
      static int kept = std::async(std::launch::async, system, search.c_str()).get();
      return kept ? 2 : 1; }"""
    assert selected(tmp_path, scaled_pack(tmp_path, scale, requires=TINY)).returncode == 0
    assert muster("select", "--check", tmp_path / "selection.json").returncode == 0
    (tmp_path / "scale").write_text("2")
    checked = muster("select", "--check", tmp_path / "selection.json")
    assert (checked.returncode, "scale, which it opens as it runs" in checked.stdout) == (1, True)


def test_where_the_system_hides_what_is_opened_only_what_cannot_open_a_file_wins(
    tmp_path, built, monkeypatch
):
    lacking(tmp_path, monkeypatch, "install", "install_for_tracer")
    slow = f"for (volatile int i = 0; i < 9999; i = i + 1); {modules.GOOD}"
    dot = f"static float dot(const float *a, const float *b, int k) {{ {slow} }}"
    modules.build(tmp_path / "closed.so", dot + modules.GEMM)
    entries = {"opener": built / "k.so", "closed": tmp_path / "closed.so"}
    pack = write_pack(
        tmp_path, *(gemm(name=n, launch=[kernel(module=str(m))], requires=TINY) for n, m in entries.items())
    )
    assert "opener is passed over: it may open files" in selected(tmp_path, pack).stderr
    assert [winner.name for winner in read_selection(tmp_path / "selection.json").winners] == ["closed"]


WRAPPER = """
import ctypes, pathlib
import helper, muster
library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("k.so")))
def call(a, b, out, m, n, k):
    library.gemm(helper.pack('PPPiii', a, b, out, m, n, k))
@muster.hookimpl
def muster_register(manifest):
    manifest.add(dict(%r, launch=[dict(call=call)]))
"""


def test_a_selection_holds_what_a_python_step_loaded_as_it_was_imported(tmp_path, pack):
    folder = pack.parent
    (folder / "helper.py").write_text("from struct import pack\n")
    (folder / "wrapper.py").write_text(WRAPPER % gemm(requires=TINY))
    (folder / "pyproject.toml").write_text('[tool.muster]\nplugins = ["wrapper.py"]\n')
    assert selected(folder, "--plugin", "wrapper").returncode == 0
    folder = folder.rename(tmp_path / "deployed")
    assert muster("select", "--check", "selection.json", cwd=folder).returncode == 0
    for file in (folder / "k.so", folder / "helper.py"):
        file.write_bytes((before := file.read_bytes()) + b"\n")
        assert f"{file}, which it opens" in muster("select", "--check", "selection.json", cwd=folder).stdout
        file.write_bytes(before)
