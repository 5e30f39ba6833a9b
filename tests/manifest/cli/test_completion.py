import os
import subprocess
import sys
from pathlib import Path

import pytest

from muster.cli.main import main
from support.commands import write_plugin

GREETER = """
import muster

@muster.hookimpl
def muster_commands():
    configure = lambda parser: parser.add_argument("--manner", choices=["warm", "curt"])
    return [muster.Command("greet", "greets", configure, print)]
"""


OFFERED = {
    "muster swe": ["sweep"],
    "muster --v": ["--version"],
    "muster list --count --pro": ["--problems"],
    "muster sweep --level ": ["deep", "default", "quick"],
    "muster sweep --level=q": ["quick"],
    "muster sweep --pack 'my pack.yaml' --plugin til": ["tiles"],
    "muster sweep --suite ck_sp": ["ck_splitk"],
    "muster list --op g": ["gemm"],
    "muster schema ": ["known", "pack", "suite"],
    "muster list --pack ac": ["acme.yaml"],
    "muster gr": ["greet"],
    "muster greet --manner ": ["curt", "warm"],
}


@pytest.mark.slow
def test_bash_completes_commands_options_and_values_also_those_of_a_plugin(tmp_path):
    script = """
        eval "$(muster completion bash)"
        function=$(complete -p muster | sed 's/.*-F //; s/ .*//')
        for line; do
            COMP_LINE=$line COMP_POINT=${#line} COMP_TYPE=9 $function muster
            echo "${COMPREPLY[@]}"
        done
    """
    env = os.environ | write_plugin(tmp_path, GREETER)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    (tmp_path / "acme.yaml").touch()
    command = ["bash", "-c", script, "bash", *OFFERED]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert [sorted(line.split()) for line in result.stdout.splitlines()] == list(OFFERED.values())
    assert result.stderr == ""


@pytest.mark.parametrize(("shell", "command"), [("zsh", "compdef"), ("Fish", "complete --command muster")])
def test_other_shells_get_their_own_scripts(capsys, shell, command):
    assert main(["completion", shell]) == 0
    assert command in capsys.readouterr().out


def test_a_misspelt_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["swep"])
    assert stop.value.code == 2
    assert "did you mean 'sweep'" in capsys.readouterr().err
