"""Running `muster` as a user does, on packs that a test writes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

import muster_sweep
from muster import Source
from muster.builds.building import compile_cached
from muster.cli.main import main
from muster_host.compiler import HostCompiler
from muster_sweep.reporting.data import sweep_json
from support.programs import need

ROOT = Path(__file__).parents[2]
KERNELS = Path(__file__).with_name("kernels.cpp")
QUANTIZED = Path(__file__).with_name("quantized") / "pack.yaml"
GROUPED = Path(__file__).with_name("grouped") / "pack.yaml"
ACME = ROOT / "examples" / "acme"
#: For a sweep that needs the default level's small cases, and not its large ones.
SMALL_CASES = ("--work-limit", 100_000)


def muster(*arguments, env=None, cwd=None):
    command = [sys.executable, "-m", "muster", *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=900
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def printed(capsys, *arguments):
    """What a command prints, run in this process."""
    assert main([*map(str, arguments)]) == 0
    return capsys.readouterr().out


def repro_arguments(command):
    """The words of a printed repro command that follow the program."""
    words = shlex.split(command)
    return words[words.index("repro") :]


def report_of(folder):
    """What `muster report --format json` prints."""
    return json.loads("".join(sweep_json(muster_sweep.open_run(folder))))


class Swept:
    """A sweep's process and its JSON report."""

    def __init__(self, folder, *arguments, env=None):
        self.folder = folder / f"run-{len(list(folder.glob('run-*')))}"
        self.process = muster("sweep", "--run", self.folder, *arguments, env=env)
        self.status, self.text = self.process.returncode, self.process.stdout
        assert self.status != 2, self.process.stderr
        self.report = report_of(self.folder)
        self.results = {result["name"]: result for result in self.report["instances"]}
        self.verdicts = {name: result["verdict"] for name, result in self.results.items()}


def kernel(symbol="gemm", **keys):
    """A step for one of the kernels in kernels.cpp."""
    args = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]
    return {"module": {"source": str(KERNELS)}, "symbol": symbol, "args": args, **keys}


def gemm(name="gemm", symbol="gemm", **keys):
    """A pack's entry for an f32 GEMM on the host."""
    types = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
    return {"name": name, "op": "gemm", "target": "host", **types, "launch": [kernel(symbol)], **keys}


def compiled_kernels(source=KERNELS):
    return compile_cached(Source(str(source)), HostCompiler())


def numbered(count, **keys):
    """An entry for `count` instances of the kernel `logs`, called k0, k1 and so on."""
    step = kernel("logs") | keys.pop("step", {})
    step["args"].append("i32 number")
    return gemm(**{"name": "k{number}", "matrix": {"number": list(range(count))}, "launch": [step], **keys})


def outcomes(folder):
    """What must not depend on how or where a sweep ran."""
    run = muster_sweep.open_run(folder)
    return (
        run.exit_status,
        run.errors,
        [
            (
                r.name,
                r.verdict,
                r.cases,
                r.failed,
                r.launches,
                r.not_run,
                r.reason,
                [(f.verdict, f.case) for f in r.findings],
            )
            for r in run.instances
        ],
    )


def write_pack(folder, *entries, name="test"):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"muster": 1, "name": name, "instances": list(entries)}, sort_keys=False))
    return path


def importing(*folders):
    """The environment in which Python also finds the modules in some folders."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, (*map(str, folders), os.environ.get("PYTHONPATH"))))}


def write_plugin(folder, source, name="stranger"):
    """The environment in which a module is a plugin."""
    (folder / f"{name}.py").write_text(source)
    return importing(folder) | {"MUSTER_PLUGINS": name}


def build_acme(folder, with_cubin):
    """The example's pack, unchanged, beside binaries that are built as its own comment says."""
    for name in ("pack.yaml", "acme.c", "acme.cu"):
        (folder / name).write_bytes((ACME / "acme_kernels" / name).read_bytes())
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "acme.c", "-o", "acme.so"], cwd=folder, check=True)
    if with_cubin:
        command = [*need("nvcc"), "-cubin", "-arch=sm_90", "acme.cu", "-o", "acme.cubin"]
        subprocess.run(command, cwd=folder, check=True)
    return folder / "pack.yaml"
