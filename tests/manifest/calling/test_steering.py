"""A selection holds only in the environment, and with the packages, that its winners were checked with."""

import json

import numpy as np
import pytest

import muster as api
from muster.calling.selection_file import places_of
from muster.calling.steering import Steering
from muster.launch.fingerprints import Fingerprints
from muster.launch.opened_files import OpenedFiles
from muster_sweep.timing import imports
from support import modules
from support.commands import gemm, kernel, muster, write_pack
from support.selections import assert_stale

GETENV = 'char *getenv(const char *) asm("getenv");'
#: What torchrun, a container and a server add to a program's environment.
DEPLOYED = (
    *("CUDA_VISIBLE_DEVICES", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "OMP_NUM_THREADS", "PORT"),
    *(
        "CUDA_MODULE_LOADING",
        "CUDA_VERSION",
        "NVIDIA_DRIVER_CAPABILITIES",
        "NCCL_DEBUG",
        "TORCHELASTIC_RUN_ID",
    ),
    *("HF_TOKEN", "MODEL_PATH", "CUBLAS_WORKSPACE_CONFIG", "MALLOC_ARENA_MAX"),
)


def recorded(instance):
    """A function that says what has changed since this call."""
    places = places_of(instance, Fingerprints().files(instance))
    steering = Steering.here(instance, places, OpenedFiles())
    return lambda: steering.change(instance, places, OpenedFiles())


def instance_of(folder, body):
    modules.with_own_library(folder, f"{body} {modules.GOOD}")
    return api.define(**gemm(launch=[kernel(module=str(folder / "k.so"))]))


@pytest.mark.slow
def test_a_winner_is_not_served_while_a_variable_that_steers_it_differs(tmp_path, monkeypatch):
    reads = 'getenv("OMP_NUM_THREADS"); getenv("LOCAL_RANK"); if (getenv("VENDOR_FAST_MATH")) return 0;'
    modules.with_own_library(tmp_path, f"{GETENV} {reads} {modules.GOOD}")
    pack = write_pack(tmp_path, gemm(launch=[kernel(module="k.so")], requires=["m < 3", "n < 3", "k < 5"]))
    assert muster("bench", pack, "--m", 2, "--n", 2, "--k", 4, "--run", "t", cwd=tmp_path).returncode == 0
    assert muster("select", "t", "--accept-noise", cwd=tmp_path).returncode == 0
    a, out, path = np.ones((2, 4), "f4"), np.zeros((2, 2), "f4"), tmp_path / "selection.json"
    for name in DEPLOYED:
        monkeypatch.setenv(name, "1")
    used, unused = api.Selection(path), api.Selection(path)
    assert (used(a, a.T, out=out) == 4).all()

    monkeypatch.setenv("VENDOR_FAST_MATH", "1")
    change = "VENDOR_FAST_MATH, which may steer it, was not set"
    for selection in (used, unused):
        with pytest.raises(api.LoadError, match=change):
            selection(a, a.T, out=out)
    assert_stale(path, change)
    older = {key: value for key, value in json.loads(path.read_text()).items() if key != "environment"}
    path.write_text(json.dumps(older))
    assert not api.Selection(path).stale

    monkeypatch.delenv("VENDOR_FAST_MATH")
    assert (used(a, a.T, out=np.zeros_like(out)) == 4).all()


@pytest.mark.parametrize(
    ("body", "counted"),
    [
        ('getenv("ACME_MODE");', ["ACME_MODE"]),
        (
            'char name[99]; __builtin_sprintf(name, "ACME_%s", (char *)a); getenv(name);',
            ["ACME_MODE", "ACME_X"],
        ),
        ("getenv((const char *)a);", ["ACME_MODE", "ACME_X", "OTHER"]),
        ('static const char *volatile text = "ACME_MODE";', []),
    ],
)
def test_a_variable_counts_if_a_winner_may_read_it(tmp_path, monkeypatch, body, counted):
    change = recorded(instance_of(tmp_path, GETENV + body))

    def counts(name):
        with monkeypatch.context() as patch:
            patch.setenv(name, "1")
            return name in change()

    assert list(filter(counts, ["ACME_MODE", "ACME_X", "OTHER", "LOCAL_RANK", "HF_TOKEN"])) == counted


def test_a_value_counts_and_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_MODE", "a secret value")
    change = recorded(instance := instance_of(tmp_path, f'{GETENV} getenv("ACME_MODE");'))
    assert "secret" not in repr(Steering.here(instance, [str(tmp_path / "libdot.so")], OpenedFiles()))
    assert not change()
    monkeypatch.setenv("ACME_MODE", "another")
    assert "ACME_MODE, which may steer it, had another value" in change()


def test_a_variable_may_move_along_with_the_files_that_it_leads_to(tmp_path, monkeypatch):
    instance = instance_of(tmp_path, f'{GETENV} getenv("ACME_TABLES");')
    places = places_of(instance, Fingerprints().files(instance))
    for name in ("old", "new", "empty"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ("other" if name == "empty" else "table")).touch()
    monkeypatch.setenv("ACME_TABLES", str(tmp_path / "old"))
    opened = OpenedFiles.here([(str(tmp_path / "old" / "table"), "digest")], places)
    steering = Steering.here(instance, places, opened)
    for name, holds in (("new", True), ("empty", False)):
        monkeypatch.setenv("ACME_TABLES", str(tmp_path / name))
        assert (not steering.change(instance, places, opened)) == holds


def test_a_preloaded_library_counts_only_if_it_replaces_what_computes(tmp_path, monkeypatch):
    change = recorded(instance_of(tmp_path, "static void *volatile p = __builtin_malloc(k); p = p;"))
    allocator = modules.build(tmp_path / "alloc.so", 'extern "C" void *malloc(unsigned long) { return 0; }')
    other = modules.build_dot(tmp_path / "other", modules.BAD)
    monkeypatch.setenv("LD_PRELOAD", str(allocator))
    assert not change()
    monkeypatch.setenv("LD_PRELOAD", str(other))
    assert "preloaded libraries" in change()


def test_a_python_step_depends_on_what_it_imports_and_on_the_libraries_that_it_names(tmp_path, monkeypatch):
    for folder in ("plugin", "elsewhere"):
        (tmp_path / folder).mkdir()
    (helper := tmp_path / "elsewhere" / "acme_helper.py").touch()
    (module := tmp_path / "plugin" / "acme_step.py").write_text(
        "import os, muster\ndef call(out):\n    import numpy.linalg, acme_helper\n    CDLL('libblas.so.3')\n"
    )
    monkeypatch.syspath_prepend(module.parent)
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    instance = api.define(**gemm(launch=[{"call": __import__("acme_step").call}]))
    own = {str(helper), "/usr/lib/libblas.so.3.11"}
    loaded = {*own, str(module), str(helper.with_name("unrelated.py")), "/usr/lib/libz.so.1", np.__file__}
    assert imports.dependencies(instance, loaded) == (own, {"numpy"})

    steering = Steering.here(instance, [str(module)], OpenedFiles(), ["numpy"])
    assert not steering.change(instance, [str(module)], OpenedFiles())
    older = Steering(steering.variables, steering.values, packages=(("numpy", "1.0"),))
    assert f"numpy 1.0, and this Python has {np.__version__}" in older.change(instance, [], OpenedFiles())
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    assert "OPENBLAS_CORETYPE" in steering.change(instance, [str(module)], OpenedFiles())
