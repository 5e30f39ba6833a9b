"""A result also belongs to the environment variables that may steer its code."""

import shutil

import pytest

import muster as api
import muster_sweep
from muster.launch import linkage
from muster.launch.environment import hashed_environment, steering
from support import modules
from support.commands import gemm, kernel, write_pack

WRONG_IF_SET = f'if (getenv("VENDOR_FAST_MATH")) return 0; {modules.GOOD}'
WRONG_IF_HIDDEN = f"""char *getenv(const char *) asm("getenv");
  char name[] = "gbtu"; for (char *c = name; *c; c++) *c -= 33;
  if (getenv(name)) return 0; {modules.GOOD}"""


def swept(pack, run, **options):
    small = {"problems": api.Problem(5, 4, 4), "level": "quick", "workers": 1}
    (result,) = muster_sweep.sweep(api.Manifest.load([pack]), run=run, **small, **options).instances
    return "carried" if result.carried else result.verdict


@pytest.mark.slow
@pytest.mark.parametrize("build", [modules.with_own_library, modules.with_opened_library])
def test_a_pass_is_carried_to_another_job_until_a_variable_that_its_code_names_changes(
    tmp_path, monkeypatch, build
):
    build(tree := tmp_path / "tree", f'char *getenv(const char *) asm("getenv"); {WRONG_IF_SET}')
    pack = write_pack(tree, gemm(launch=[kernel(module="k.so")]))
    monkeypatch.setenv("DEPLOY_TOKEN", "first")
    assert swept(pack, first := tmp_path / "a") == "passed"
    pack = shutil.move(tree, tmp_path / "checkout") / pack.name
    for name in ("DEPLOY_TOKEN", "BUILD_NUMBER", "GITHUB_RUN_ID", "HOSTNAME", "INVOCATION_ID", "VENDOR_FAST"):
        monkeypatch.setenv(name, "/tmp")
    assert swept(pack, second := tmp_path / "b", since=first) == "carried"
    monkeypatch.setenv("VENDOR_FAST_MATH", "a secret value")
    assert swept(pack, third := tmp_path / "c", since=second) == "wrong"
    assert swept(pack, first, resume=True) == "wrong"
    assert not any(b"a secret value" in file.read_bytes() for file in third.iterdir() if file.is_file())


def counts(monkeypatch, name, files, target="host"):
    """Whether it matters that the variable is set, and to what."""
    monkeypatch.delenv(name, raising=False)
    hashes = {steering(hashed_environment(), map(str, files), target)}
    for value in ("", "1"):
        monkeypatch.setenv(name, value)
        hashes.add(steering(hashed_environment(), map(str, files), target))
    assert len(hashes) != 2
    return len(hashes) == 3


def test_a_name_is_found_however_the_compiler_has_stored_it(tmp_path, monkeypatch):
    names = ["V_ID", "OLD_V_ID", "VENDOR_TAG", "KERNELS_USE_THE_NEW_KEY", "lower_case_id"]
    calls = " + ".join(f'is_set("{name}")' for name in names)
    text = f"#include <string>\nbool is_set(const std::string &);\nint mode() {{ return {calls}; }}"
    module = modules.build(tmp_path / "k.so", text, "-O2")
    assert [name for name in (*names, "V_I", "OTHER_ID") if counts(monkeypatch, name, [module])] == names


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ('"ACME_%s"', ["ACME_TILE_ID", "ACME_KEY", "UNSEEN_MODE"]),
        ('"%s_%s", "ACME", "TILE_ID"', ["ACME_TILE_ID", "UNSEEN_MODE"]),
        ('"%s"', ["UNSEEN_MODE"]),
    ],
)
def test_every_variable_but_a_jobs_own_counts_for_code_that_reads_the_environment(
    tmp_path, monkeypatch, parts, expected
):
    text = (
        f"#include <cstdlib>\nconst char *parts[] = {{{parts}}};\nchar *get(char *s) {{ return getenv(s); }}"
    )
    module = modules.build(tmp_path / "k.so", text)
    names = ("ACME_TILE_ID", "ACME_KEY", "UNSEEN_MODE", "DEPLOY_TOKEN", "ACTIONS_RUNTIME_URL", "LOCAL_RANK")
    names += ("EDITOR", "LESSOPEN", "COLORTERM", "MAIL", "JAVA_HOME", "PYTHONUNBUFFERED", "NVM_DIR")
    assert [name for name in names if counts(monkeypatch, name, [module])] == expected


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fcf-protection -Wl,-z,ibtplt"])
@pytest.mark.parametrize(
    ("use", "is_literal"),
    [
        ('getenv("B_MODE")', True),
        ("getenv(given)", False),
        ("getenv(buffer)", False),
        ("(char *)&getenv", False),
        ("environ[0]", False),
    ],
)
def test_only_the_named_variables_count_if_every_name_is_a_literal(
    tmp_path, monkeypatch, flags, use, is_literal
):
    text = f"""#include <cstdlib>
      extern char **environ; static char buffer[9]; void set(int at, char to) {{ buffer[at] = to; }}
      int first(int x) {{ return getenv("A_MODE") ? x : 0; }}
      char *second(char *given) {{ return {use}; }}"""
    files = [modules.build(tmp_path / "k.so", text, *flags.split())]
    assert counts(monkeypatch, "A_MODE", files)
    assert counts(monkeypatch, "UNSEEN_MODE", files) != is_literal
    before = steering(hashed_environment(), map(str, files))
    monkeypatch.setenv("OUR_PIPELINE", "0b7c3a52-6f1e-4d55-9a0e-5d1f6c2b8e47")
    assert steering(hashed_environment(), map(str, files)) == before


def test_no_unnamed_variable_counts_for_code_that_cannot_read_the_environment(tmp_path, monkeypatch):
    files = [modules.plain(tmp_path, modules.GOOD), *linkage.files_of(["libstdc++.so.6"])]
    assert len(files) > 1 and not counts(monkeypatch, "UNSEEN_MODE", files)


@pytest.mark.parametrize("offset", [(16 << 20) - 4, 17 << 20])
def test_a_name_is_found_anywhere_in_a_large_file(tmp_path, monkeypatch, offset):
    (data := tmp_path / "tuning.db").write_bytes(bytes(offset) + b"TUNING_TABLE_ID\0")
    assert counts(monkeypatch, "TUNING_TABLE_ID", [data])


def test_a_name_in_a_script_counts_unless_it_describes_the_job(tmp_path, monkeypatch):
    (script := tmp_path / "tune.sh").write_text('cd "$HOME/$SLURM_JOB_ID" && tune "$TILE"')
    files = [script, tmp_path, tmp_path / "missing"]
    assert [name for name in ("TILE", "HOME", "SLURM_JOB_ID") if counts(monkeypatch, name, files)] == ["TILE"]


@pytest.mark.slow
def test_a_variable_whose_name_is_hidden_retests_and_is_named(tmp_path, monkeypatch):
    modules.plain(tmp_path, WRONG_IF_HIDDEN)
    pack = write_pack(tmp_path, gemm(launch=[kernel(module="k.so")]))
    assert swept(pack, first := tmp_path / "a") == "passed"
    monkeypatch.setenv("FAST", "1")
    assert swept(pack, second := tmp_path / "b", since=first) == "wrong"
    assert "these changed variables: FAST;" in muster_sweep.open_run(second).notes[0]


@pytest.mark.parametrize("way", ["path", "soname", "list"])
def test_the_bytes_of_a_preloaded_library_and_of_what_it_links_to_count(tmp_path, monkeypatch, way):
    library = modules.with_own_library(tmp_path, modules.GOOD)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    if way == "list":
        monkeypatch.setattr(linkage, "_PRELOAD_LIST", tmp_path / "ld.so.preload")
        (tmp_path / "ld.so.preload").write_text(f"# A comment\n{library}\n")
    else:
        monkeypatch.setenv("LD_PRELOAD", str(library) if way == "path" else library.name)
    hashes = [steering(hashed_environment(), []), steering(hashed_environment(), [])]
    for file in (library, tmp_path / "libdot.so"):
        file.write_bytes(file.read_bytes() + b"\0")
        hashes.append(steering(hashed_environment(), []))
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


@pytest.mark.slow
def test_a_pass_is_not_carried_past_a_rebuilt_preload(tmp_path, monkeypatch):
    modules.build(tmp_path / "k.so", f"float dot(const float *, const float *, int);{modules.GEMM}")
    pack, library = write_pack(tmp_path, gemm(launch=[kernel(module="k.so")])), tmp_path / "libdot.so"
    modules.build_dot(tmp_path, modules.GOOD)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    assert (swept(pack, first := tmp_path / "a"), swept(pack, tmp_path / "b", since=first)) == (
        "passed",
        "carried",
    )
    monkeypatch.delenv("LD_PRELOAD")
    modules.build_dot(tmp_path, modules.BAD)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    assert swept(pack, tmp_path / "c", since=first) == "wrong"


def test_the_path_of_a_log_does_not_count(monkeypatch):
    variables = {"A_LOG": "/a", "A_LOG_FILE": "/a", "B_LOG": "3", "A_LOG_TABLE": "/a", "A_CATALOG": "/a"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert variables.keys() & hashed_environment() == {"B_LOG", "A_LOG_TABLE", "A_CATALOG"}


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("NVIDIA_TF32_OVERRIDE", ["sm_90a"]),
        ("HSA_OVERRIDE_GFX_VERSION", ["gfx942"]),
        ("LD_PRELOAD", ["host", "sm_90a", "gfx942"]),
        ("CUDA_VISIBLE_DEVICES", []),
    ],
)
def test_the_variables_of_a_driver_count_for_its_targets(monkeypatch, name, targets):
    assert [each for each in ("host", "sm_90a", "gfx942") if counts(monkeypatch, name, [], each)] == targets
