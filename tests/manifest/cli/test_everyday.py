"""Packs as bare arguments, a project's defaults, and suggestions."""

import json
import os
import sys

import pytest

from muster import Manifest
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import read_suite
from muster.cli.main import main
from support.commands import gemm, write_pack

PLUGIN = f"""import muster
@muster.hookimpl
def muster_register(manifest):
    manifest.add({gemm("from_module")!r})
"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `muster` in this process, below `tmp_path`. Returns its status, stdout and stderr."""
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    monkeypatch.setenv("MUSTER_PLUGINS", "")
    monkeypatch.setattr(sys, "path", [*sys.path])
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def names(cli, *arguments):
    status, out, err = cli("list", "--format", "json", *arguments)
    assert (status, err) == (0, "")
    return sorted(record["name"] for record in json.loads(out))


def test_packs_may_stand_anywhere_among_the_options(cli, tmp_path):
    one, two = (write_pack(tmp_path, gemm(name), name=name) for name in ("one", "two"))
    assert names(cli, one, "--op", "gemm", two) == names(cli, one, "--pack", two) == ["one", "two"]
    assert cli("show", "one", one) == cli("show", one, "one") == cli("show", "one", "--op", "gemm", one)
    assert "name: one" in cli("show", one, "one")[1]
    assert cli("list", "missing.yaml")[::2] == (2, "muster: missing.yaml: No such file or directory\n")


@pytest.mark.parametrize(
    ("entry", "file"),
    [
        ("first_kernels", "first_kernels.py"),
        ("tests, old/second_kernels.py", "tests, old/second_kernels.py"),
        ("third.kernels", "src/third/kernels.py"),
    ],
)
def test_a_project_is_found_from_below_and_gives_way_to_named_sources(cli, tmp_path, entry, file):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(PLUGIN)
    one, _ = (write_pack(tmp_path, gemm(name), name=name) for name in ("one", "two"))
    (tmp_path / "pyproject.toml").write_text(f'[tool.muster]\npacks = "*.yaml"\nPlugins = ["{entry}"]\n')
    (tmp_path / "below" / "pyproject.toml").write_text('[project.entry-points.muster]\nx = "y"\n')
    assert names(cli) == ["from_module", "one", "two"]
    assert names(cli, one) == ["one"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('pack = ["a.yaml"]', "[tool.muster]: unknown key 'pack'; did you mean 'packs'?"),
        ('packs = ["a.yaml"]', "packs: no file in"),
        ('plugins = ["tiels"]', "plugins: unknown plugin or module 'tiels'; did you mean 'tiles'?"),
        ('plugins = ["a.py"]', "a.py does not exist"),
        ("known = true", "known: expected text"),
        ("packs = [a.yaml]", "line 2"),
    ],
)
def test_a_mistake_in_a_project_is_named(cli, tmp_path, line, cause):
    (tmp_path / "pyproject.toml").write_text(f"[tool.muster]\n{line}\n")
    status, _, err = cli("list")
    assert status == 2 and f"{tmp_path}/pyproject.toml: " in err and cause in err


def test_a_plugin_is_not_mistaken_for_another_module_of_its_name(cli, tmp_path):
    (tmp_path / "json.py").write_text(PLUGIN)
    (tmp_path / "pyproject.toml").write_text('[tool]\nmuster = {plugins = "json.py"}\n')
    assert f"is broken: its name is taken by {json.__file__}" in cli("list")[2]


def test_another_users_project_in_a_shared_folder_is_ignored(cli, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.muster]\nplugins = ["a.py"]\n')
    tmp_path.chmod(0o1777)
    assert cli("schema", "known")[0] == 2
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    assert cli("schema", "known")[0] == 0


@pytest.mark.parametrize(
    ("name", "advice"),
    [("sgemm", "'*sgemm*', which matches 2?"), ("SGEMM*", "'*sgemm*'"), ("my_sgem_nn", "'my_sgemm_nn'?")],
)
def test_a_name_that_matches_nothing_gets_a_suggestion(cli, tmp_path, name, advice):
    pack = write_pack(tmp_path, *map(gemm, ("my_sgemm_nn", "my_sgemm_tt", "dgemm")))
    assert f"--name {name} matches no instance; did you mean {advice}" in cli("list", pack, "--name", name)[2]


def test_an_unknown_dtype_lists_the_known_ones(cli, tmp_path):
    err = cli("list", write_pack(tmp_path, gemm()), "--a", "f6")[2]
    assert "choose from bf16, " in err and "e4m3" in err and "did you mean" not in err


@pytest.mark.parametrize(
    ("keys", "matched"),
    [
        ("", ["plain", "half", "relu", "copy"]),
        ("op: gemm", ["plain", "half", "relu"]),
        ("epilogue: relu(acc)", ["relu"]),
        ("instances: [h*, c*]", ["half", "copy"]),
    ],
)
def test_a_suite_without_types_takes_all_that_match(tmp_path, keys, matched):
    copy = gemm("copy", op="epilogue", b=None, launch=[{"module": "k.so", "symbol": "k"}])
    entries = gemm("plain"), gemm("half", a="f16:row"), gemm("relu", epilogue="relu(acc)"), copy
    manifest = Manifest.load(write_pack(tmp_path, *entries))
    (tmp_path / "suite.yaml").write_text(f"muster: 1\n{keys}\n")
    (test,) = read_suite(tmp_path / "suite.yaml", manifest.plugins.operations).tests
    assert [instance.name for instance in Matcher(manifest).matching(test)] == matched
