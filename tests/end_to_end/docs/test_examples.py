"""The manual's examples, run page by page in an empty folder.

A block that starts with a comment naming a file is saved as that file. `sh` and `python` blocks are run.
Commands in `bash` blocks need something that a test cannot set up, and are only parsed. What a page takes its
reader to have is in `given/`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import muster
import muster_sweep
from muster.cli.main import main
from support.commands import ROOT
from support.programs import PATH, need

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]
NEEDS_GPU = "# needs a GPU"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    return [line for line in text.replace("\\\n", " ").splitlines() if line.strip()]


def follow(page, folder, has_gpu):
    """Do what a page says. A `text` block after a command is a part of what that prints."""
    env = os.environ | {"PATH": PATH}
    given = Path(__file__).with_name("given") / page.stem
    if given.is_dir():
        shutil.copytree(given, folder, dirs_exist_ok=True)
    printed = ""

    def run(command, status=0):
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
        assert result.returncode == status, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout

    for language, text in blocks(page):
        if named := re.match(r"(?:#|//) ([\w.]+\.\w+)\n", text):
            (folder / named[1]).write_text(text)
        elif language == "python":
            printed = run([sys.executable, "-c", text])
        elif language == "sh":
            for line in commands(text):
                if has_gpu or NEEDS_GPU not in line:
                    if line.startswith("nvcc "):
                        need("nvcc", "gcc")
                    status = re.search(r"# exits with (\d+)", line)
                    printed = run(["bash", "-c", line], int(status[1]) if status else 0)
        elif language == "text" and printed:
            assert re.search(".*".join(map(re.escape, text.split("…"))), printed), printed


def pages_with(test):
    return pytest.mark.parametrize(
        "page",
        [page for page in MANUAL if any(test(*block) for block in blocks(page))],
        ids=lambda page: page.stem,
    )


@pytest.mark.slow
@pages_with(lambda language, _: language in ("sh", "python"))
def test_a_pages_examples_run(page, tmp_path):
    follow(page, tmp_path, has_gpu=False)


@pytest.mark.gpu
@pages_with(lambda _, text: NEEDS_GPU in text)
def test_a_pages_examples_run_on_a_gpu(page, tmp_path):
    follow(page, tmp_path, has_gpu=True)


@pages_with(lambda language, text: language == "bash" and "muster " in text)
def test_commands_that_cannot_run_here_have_real_options(page, capsys):
    lines = [line for language, text in blocks(page) if language == "bash" for line in commands(text)]
    calls = [found[1] for line in lines if (found := re.search(r"\bmuster ([a-z]+ [^>|&#]*)", line))]
    assert calls
    for call in calls:
        command, *words = shlex.split(call.replace('"', ""))
        with pytest.raises(SystemExit) as ending:
            main([command, "--help"])
        options = re.findall(r"(?<![\w-])--?[a-z][\w-]*", capsys.readouterr().out)
        assert (ending.value.code, {word for word in words if word.startswith("-")} - set(options)) == (
            0,
            set(),
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                path,
                anchor,
            )


def test_the_reference_names_every_command_and_public_name(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    reference = (ROOT / "docs" / "cli.md").read_text()
    assert (listed := re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE))
    assert [name for name in listed if f"`muster {name}" not in reference] == []
    public = (*muster.__all__, *muster_sweep.__all__)
    assert [name for name in public if not re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", manual)] == []
