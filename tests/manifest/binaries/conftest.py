import functools
import subprocess
from pathlib import Path

import pytest

from muster import Manifest, Source
from muster.cli.main import main

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """kernels.cpp for a target."""
    folder, devices = tmp_path_factory.mktemp("binaries"), Manifest().devices

    @functools.cache
    def compiled(target):
        compiler = devices.backend_for(target).compiler(target)
        path = folder / (target.replace(":", "_") + compiler.suffix)
        compiler.compile(Source(str(HERE / "kernels.cpp")), path)
        return path

    return compiled


@pytest.fixture
def shared_object(tmp_path):
    def shared_object(name, source, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", *flags, "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    return shared_object


@pytest.fixture
def cli(capsys):
    """Runs `muster` in this process. Returns its status, stdout and stderr."""
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())
