import importlib.metadata
import json
import sys
import zipfile

import pytest

from muster import Manifest, MusterError
from muster.catalogue.manifest import load
from muster.cli.main import main
from support.commands import SMALL_CASES, Swept, gemm, kernel, muster, write_pack, write_plugin

QUICK = ("--level", "quick")


def states(env):
    return {
        p["name"]: (p["state"], p["reason"])
        for p in json.loads(muster("plugins", "--format", "json", env=env).stdout)
    }


def registering(body):
    return f"import muster\n@muster.hookimpl\ndef muster_register(manifest):\n    {body}\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(0)", "SystemExit"),
        (registering("1 / 0"), "ZeroDivisionError"),
        (registering("pass").replace("register", "regster"), "did you mean 'muster_register'"),
        (registering("pass").replace("@muster.hookimpl\n", ""), "lacks the decorator"),
        (registering("pass").replace("manifest", "manfest"), "manfest"),
        (registering("return [1]").replace("register(manifest)", "backends()"), "not a Backend"),
    ],
    ids=range(7),
)
def test_a_broken_plugin_is_named_and_fails_a_sweep_while_the_others_run(tmp_path, source, cause):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, gemm()), *QUICK, env=write_plugin(tmp_path, source))
    assert (run.status, run.verdicts) == (1, {"gemm": "passed"})
    assert "plugin stranger (from MUSTER_PLUGINS) is broken" in run.text
    assert cause in run.report["errors"][0]


def test_a_plugin_that_lacks_something_is_only_unavailable(tmp_path):
    env = write_plugin(tmp_path, registering("raise muster.Unavailable('no licence server')"))
    assert states(env)["stranger"] == ("unavailable", "no licence server")
    assert Swept(tmp_path, "--pack", write_pack(tmp_path, gemm()), *QUICK, env=env).status == 0


def test_a_duplicate_name_is_reported_with_both_origins(tmp_path):
    (tmp_path / "copy").mkdir()
    first, second = write_pack(tmp_path, gemm()), write_pack(tmp_path / "copy", gemm())
    result = muster("list", "--pack", first, "--pack", second)
    assert result.returncode == 2
    assert f"it comes from {first} and from {second}" in result.stderr

    env = write_plugin(tmp_path, registering(f"manifest.add_pack('{first}'); manifest.add_pack('{second}')"))
    assert f"it comes from {first} and from {second}" in states(env)["stranger"][1]


def test_two_packs_may_share_a_name(tmp_path):
    packs = [
        "--pack",
        write_pack(tmp_path, gemm(), name="one"),
        "--pack",
        write_pack(tmp_path, gemm(), name="two"),
    ]
    assert muster("list", *packs, "--name", "gemm", "--count").stdout == "2\n"
    assert "one/gemm or two/gemm" in muster("show", "gemm", *packs).stderr
    assert "pack: two" in muster("show", "two/gemm", *packs).stdout


def test_a_plugin_is_found_wherever_importlib_finds_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "zipped.zip", "w") as archive:
        archive.writestr("zipped-2.0.dist-info/METADATA", "Name: zipped\nVersion: 2.0\n")
        archive.writestr("zipped-2.0.dist-info/entry_points.txt", "# [muster]\n[muster]\nzipped = zipped\n")
        archive.writestr(
            "zipped.py", "import muster\n@muster.hookimpl\ndef muster_suites():\n    return []\n"
        )
    listed = muster("plugins", "--format", "json", env={"PYTHONPATH": str(tmp_path / "zipped.zip")}).stdout
    (found,) = (plugin for plugin in json.loads(listed) if plugin["name"] == "zipped")
    assert (found["state"], found["origin"]) == ("ok", "zipped from zipped 2.0")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a module the only plugin with instances."""

    def install(source):
        found = [
            entry
            for entry in importlib.metadata.entry_points(group="muster")
            if entry.name in ("cli", "host", "sweep")
        ]
        monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: found)
        monkeypatch.setenv("MUSTER_PLUGINS", write_plugin(tmp_path, source, "vast")["MUSTER_PLUGINS"])
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("vast", None)


CATALOGUE = f"""
import muster
opened = []
@muster.hookimpl
def muster_register(manifest):
    keys = {gemm()!r}
    for keys["name"] in ("usual", "common"):
        manifest.add(keys)
@muster.hookimpl
def muster_catalogue(manifest):
    opened.append(True)
    manifest.add({gemm("rare")!r})
"""


def names(manifest):
    return [instance.name for instance in manifest]


def test_a_catalogue_is_opened_only_when_its_plugin_is_named(install, tmp_path, capsys):
    install(CATALOGUE)
    pack = write_pack(tmp_path, gemm())
    assert names(Manifest.load()) == ["usual", "common"]
    assert names(load([pack], [], installed=True)) == ["usual", "common", "gemm"]
    assert main(["plugins"]) == 0
    assert "2 instances, opt-in instances: select them with --plugin vast" in capsys.readouterr().out
    assert main(["show", "rare"]) == 2
    assert "opt-in ones with --plugin vast" in capsys.readouterr().err
    assert main(["list", "--name", "rare"]) == 0
    assert "(opt-in ones are searched only with --plugin vast)" in capsys.readouterr().err
    assert not sys.modules["vast"].opened
    assert names(Manifest.load(plugins=["vast"])) == ["usual", "common", "rare"]


def test_a_pack_reaches_an_unselected_plugin_and_by_its_name_a_catalogue(install, tmp_path):
    def callee(name):
        (caller,) = Manifest.load([write_pack(tmp_path, gemm(launch=[{"instance": name}]))])
        return caller.launch[0].callee

    install(CATALOGUE)
    assert (callee("usual").name, callee("usual").plugin) == ("usual", "vast")
    with pytest.raises(MusterError, match="unknown instance 'rare'"):
        callee("rare")
    assert not sys.modules["vast"].opened
    assert callee("vast/rare").name == "rare"


def test_an_unavailable_catalogue_says_why_to_whoever_asks_for_it(install, tmp_path, capsys):
    install(registering("raise muster.Unavailable('no headers')").replace("register", "catalogue"))
    assert main(["list", "--count"]) == 0
    assert capsys.readouterr() == ("0\n", "")
    assert main(["list", "--count", "--plugin", "vast"]) == 0
    assert "vast (from MUSTER_PLUGINS) is unavailable: no headers" in capsys.readouterr().err
    with pytest.raises(MusterError, match="unavailable: no headers"):
        Manifest.load([write_pack(tmp_path, gemm(launch=[{"instance": "vast/rare"}]))])


def test_a_plugin_loses_only_the_instances_whose_callee_is_missing(install, tmp_path):
    entry = gemm("to_{to}{i}", matrix={"to": ["gemm", "lost"], "i": [1, 2]}, launch=[{"instance": "{to}"}])
    install(registering(f"manifest.add_pack('{write_pack(tmp_path, gemm(), entry)}')"))
    manifest = Manifest.load()
    assert names(manifest) == ["gemm", "to_gemm1", "to_gemm2"]
    assert "unknown instance 'lost'" in manifest.errors[0]


STRANGER = """
import ctypes
from pathlib import Path
import numpy as np
import muster, muster_host

class Abacus(muster_host.HostBackend):
    name = "abacus"
    def owns(self, target):
        return target == "beads"
    def devices(self):
        return [muster.Device(self.name, 0, "Abacus", "beads", 1, 1 << 32)]
    def compiler(self, target):
        raise muster.Unavailable("an abacus has no compiler")

def array(pointer, *shape):
    return np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), shape)

@muster.hookimpl
def muster_backends():
    return [Abacus()]

@muster.hookimpl
def muster_operations():
    return [muster.Operation("row_sum", "mn->m")]

@muster.hookimpl
def muster_suites():
    return [Path(__file__).with_name("sums.muster.yaml")]

@muster.hookimpl
def muster_commands():
    greet = lambda arguments: print("hello", arguments.whom) or 3
    return [muster.Command("greet", "greets", lambda parser: parser.add_argument("whom"), greet)]

@muster.hookimpl
def muster_register(manifest):
    manifest.add_pack(Path(__file__).with_name("sums.yaml"))
    step = lambda a, b, out, m, n, k: np.matmul(array(a, m, k), array(b, k, n), out=array(out, m, n))
    types = dict(a="f32:row", b="f32:row", out="f32:row", acc="f32")
    manifest.add(muster.define(name="by_numpy", op="gemm", target="beads", launch=[step], **types))
"""


@pytest.mark.slow
def test_a_stranger_adds_a_backend_an_operation_a_suite_a_command_and_a_python_step(tmp_path):
    step = kernel("row_sum", args=["ptr a", "ptr 0", "ptr out", "i32 m", "i32 n", "i32 lost"])
    write_pack(
        tmp_path,
        gemm("loses_{lost}", op="row_sum", b=None, matrix={"lost": [0, 1]}, launch=[step]),
        name="sums",
    )
    suite = "muster: 1\nop: row_sum\ntypes: [f32, f32, f32, row, row]\nsizes: [7x9]\ninstances: loses_0\n"
    (tmp_path / "sums.muster.yaml").write_text(suite)
    env = write_plugin(tmp_path, STRANGER)

    run = Swept(tmp_path, "--plugin", "stranger", *SMALL_CASES, env=env)
    assert run.verdicts == {"loses_0": "passed", "loses_1": "wrong", "by_numpy": "passed"}, run.text
    assert "abacus:0 used the slower NumPy checker" in run.text
    assert Swept(tmp_path, "--plugin", "stranger", "--suite", "sums", env=env).verdicts == {
        "loses_0": "passed"
    }
    greeting = muster("greet", "you", env=env)
    assert (greeting.returncode, greeting.stdout) == (3, "hello you\n")


def test_a_build_that_a_broken_plugin_leaves_empty_fails(tmp_path):
    env = write_plugin(tmp_path, registering("1 / 0"))
    assert muster("build", "--plugin", "stranger", env=env).returncode == 1


def test_a_percent_sign_in_a_commands_help_stays_text(tmp_path):
    source = registering("return [muster.Command('cover', '100% of them', print, print)]")
    env = write_plugin(tmp_path, source.replace("register(manifest)", "commands()"))
    assert "100% of them" in muster("--help", env=env).stdout
