"""examples/simulator: a backend that Muster does not know, written with the public names alone."""

import os
import subprocess
import sys

import pytest

import muster_sweep
from muster import Manifest
from support.commands import ROOT, importing, muster

EXAMPLE = ROOT / "examples" / "simulator"
ENV = importing(EXAMPLE) | {"MUSTER_PLUGINS": "simulator"}


def test_a_sweep_finds_the_bug_in_a_tensor_map(tmp_path):
    arguments = ("--plugin", "simulator", "--target", "sim_2", "--level", "quick", "--run", tmp_path / "run")
    result = muster("sweep", *arguments, env=ENV)
    verdicts = {r.name: r.verdict for r in muster_sweep.open_run(tmp_path / "run").instances}
    assert verdicts == {"plain": "passed", "mapped": "passed", "short_map": "wrong"}, result.stdout


@pytest.mark.slow
def test_its_kernels_are_timed_selected_and_called_on_its_own_arrays(tmp_path):
    problem = ("--name", "mapped", "--m", 8, "--n", 8, "--k", 8, "--level", "quick")
    for command in (
        ("bench", "--plugin", "simulator", *problem, "--run", "timed"),
        ("select", "timed", "-o", "selection.json", "--accept-noise"),
    ):
        result = muster(*command, env=ENV, cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
    call = [sys.executable, EXAMPLE / "call.py", tmp_path / "selection.json"]
    assert subprocess.check_output(call, env=os.environ | ENV, text=True).count("agrees with NumPy") == 2


def test_an_older_target_does_not_take_in_newer_code(monkeypatch):

    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("MUSTER_PLUGINS", "simulator")
    manifest = Manifest.load(plugins=["simulator"])
    assert [instance.name for instance in manifest.select(target="sim_1")] == ["plain"]
    assert len(manifest.select(target="sim_2")) == 3
