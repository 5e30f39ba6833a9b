"""examples/pytorch, by the commands in its README."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "pytorch"


@pytest.mark.parametrize(
    ("script", "agreements"), [("on_numpy.py", 2), pytest.param("on_torch.py", 3, marks=pytest.mark.gpu)]
)
def test_the_example_goes_from_a_pack_to_a_call(tmp_path, script, agreements):
    blocks = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("*timings"))
    for line in next(block for block in blocks if script in block).splitlines():
        program, *arguments = shlex.split(line)
        arguments += ["--accept-noise"] * ("select" in arguments)  # Other tests share the machine.
        command = [sys.executable, *["-m", "muster"] * (program == "muster"), *arguments]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        print(result.stdout)
        assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees with") == agreements
