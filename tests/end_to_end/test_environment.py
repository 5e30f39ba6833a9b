"""A result also belongs to the environment variables that may steer its code."""

import shutil

import pytest

import muster as api
import muster_sweep
from muster.launch.environment import hashed_environment, steering
from support import modules
from support.commands import gemm, kernel, write_pack

WRONG_IF_SET = f'if (getenv("VENDOR_FAST_MATH")) return 0; {modules.GOOD}'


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
    for name in ("DEPLOY_TOKEN", "BUILD_NUMBER", "GITHUB_RUN_ID", "HOSTNAME", "VENDOR_FAST"):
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
    names = ["V_MODE", "OLD_V_MODE", "VENDOR_MODE", "KERNELS_USE_THE_NEW_PATH", "lower_case"]
    calls = " + ".join(f'is_set("{name}")' for name in names)
    text = f"#include <string>\nbool is_set(const std::string &);\nint mode() {{ return {calls}; }}"
    module = modules.build(tmp_path / "k.so", text, "-O2")
    assert [name for name in (*names, "V_MOD", "OTHER_ID") if counts(monkeypatch, name, [module])] == names


def test_a_name_in_a_script_counts_unless_it_describes_the_job(tmp_path, monkeypatch):
    (script := tmp_path / "tune.sh").write_text('cd "$HOME/$SLURM_JOB_ID" && tune "$TILE"')
    files = [script, tmp_path, tmp_path / "missing"]
    assert [name for name in ("TILE", "HOME", "SLURM_JOB_ID") if counts(monkeypatch, name, files)] == ["TILE"]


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
