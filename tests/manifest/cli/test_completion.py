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


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("muster swe", ["sweep"]),
        ("muster --v", ["--version"]),
        ("muster list --count --pro", ["--problems"]),
        ("muster sweep --level ", ["deep", "default", "quick"]),
        ("muster sweep --level=q", ["quick"]),
        ("muster sweep --pack 'my pack.yaml' --plugin til", ["tiles"]),
        ("muster sweep --suite ck_sp", ["ck_splitk"]),
        ("muster list --op g", ["gemm"]),
        ("muster schema ", ["known", "pack", "suite"]),
        ("muster schema pack ", []),
        ("muster list --pack ", []),
        ("muster nonsense --", []),
        ("muster list --where 'a ==", []),
    ],
)
def test_what_may_follow_comes_from_the_parsers(capsys, line, offered):
    assert main(["completion", "bash", f"--line={line}"]) == 0
    assert capsys.readouterr().out.split() == offered


def test_bash_completes_a_plugins_command_and_its_options(tmp_path):
    script = """
        eval "$(muster completion bash)"
        function=$(complete -p muster | sed 's/.*-F //; s/ .*//')
        COMP_LINE='muster gr' COMP_POINT=9 $function muster; echo "${COMPREPLY[@]}"
        COMP_LINE='muster greet --manner  --help' COMP_POINT=22 $function muster; echo "${COMPREPLY[@]}"
    """
    env = os.environ | write_plugin(tmp_path, GREETER)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    result = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("greet\ncurt warm\n", "")


def test_a_misspelt_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["swep"])
    assert stop.value.code == 2
    assert "did you mean 'sweep'" in capsys.readouterr().err
