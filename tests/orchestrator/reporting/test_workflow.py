"""ci/github-workflow.yml: linted, and run here with stand-ins for GitHub's own actions."""

import fnmatch
import os
import re
import shutil
import subprocess

import pytest
import yaml

from muster_sweep import open_run
from support.commands import KERNELS, ROOT, gemm, kernel, write_pack
from support.programs import PATH, need

pytestmark = pytest.mark.slow

WORKFLOW = ROOT / "ci" / "github-workflow.yml"


def test_actionlint_and_shellcheck_accept_it():
    linter, checker = need("actionlint", "shellcheck")
    result = subprocess.run([linter, "-shellcheck", checker, WORKFLOW], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


class GitHub:
    """Runs the jobs, each in a folder of its own. Only the step that installs Muster is left out."""

    def __init__(self, folder):
        self.folder, self.repository, self._cache = folder, folder / "repository", folder / "cache"
        self._workflow = yaml.safe_load(WORKFLOW.read_text())

    def run(self, event, shards):
        """Whether the last job passed, and its summary."""
        self.home = self.folder / event
        context = {
            "github.event_name == 'push'": event == "push",
            "github.run_id": 1,
            "github.run_attempt": 1,
        }
        assert self._job("build", context)
        passed = [
            self._job(
                "sweep", context | {"matrix.target": "host", "matrix.shard": shard, "strategy.job-index": n}
            )
            for n, shard in enumerate(shards)
        ]
        context["needs.sweep.result"] = "success" if all(passed) else "failure"
        return self._job("report", context), (self.home / "summary").read_text()

    def _job(self, name, context):
        job, workspace = (
            self._workflow["jobs"][name],
            self.home / f"{name}{context.get('strategy.job-index', '')}",
        )
        context = context | {f"env.{key}": value for key, value in self._workflow["env"].items()}
        context |= {"matrix.extra": "", "!cancelled()": True}

        def filled(mapping):
            pattern = re.compile(r"\$\{\{ (.*?) \}\}")
            return {
                key: pattern.sub(lambda m: str(context[m[1]]), str(text)) for key, text in mapping.items()
            }

        passed = True
        for step in job["steps"]:
            is_due = all(context[term] for term in step["if"][4:-3].split(" && ")) if "if" in step else passed
            if is_due and "uses" in step:
                self._act(step["uses"].partition("@")[0], filled(step.get("with", {})), workspace)
            elif is_due and step["name"] != "Install Muster":
                env = filled(self._workflow["env"] | job.get("env", {}) | step.get("env", {}))
                env |= {"PATH": PATH, "GITHUB_STEP_SUMMARY": str(self.home / "summary")}
                command = ["bash", "-eo", "pipefail", "-c", step["run"]]
                passed &= not subprocess.run(command, cwd=workspace, env=os.environ | env).returncode
        return passed

    def _act(self, action, inputs, workspace):
        path, artifacts = workspace / inputs.get("path", ""), self.home / "artifacts"
        wanted = inputs.get("pattern", inputs.get("name", ""))
        copies = {
            "actions/checkout": [(self.repository, path)],
            "actions/setup-python": [],
            "actions/cache/restore": [(self._cache, path)],
            "actions/cache/save": [(path, self._cache)],
            "actions/upload-artifact": [(path, artifacts / wanted)],
            "actions/download-artifact": [
                (a, path) for a in artifacts.glob("*") if fnmatch.fnmatch(a.name, wanted)
            ],
        }[action]
        for source, destination in copies:
            if source.exists():
                shutil.copytree(source, destination, dirs_exist_ok=True)


def test_its_steps_pass_main_and_fail_a_pull_request_that_breaks_a_kernel(tmp_path):
    need("make")
    github = GitHub(tmp_path)
    kernels = github.repository / "kernels"
    kernels.mkdir(parents=True)
    (kernels / "Makefile").write_text(f"k.so:\n\tc++ -O1 -shared -fPIC {KERNELS} -o k.so\n")
    (kernels / "known.yaml").write_text(
        "muster: 1\nfailures: [{name: idle, reason: being rewritten, expires: 2999-01-01}]"
    )

    def commit(**symbols):
        small = {"requires": ["m <= 2", "n <= 2", "k <= 16"]}
        entries = (
            gemm(name, launch=[kernel(symbol, module="k.so")], **small) for name, symbol in symbols.items()
        )
        write_pack(kernels, *entries, name="pack")

    commit(steady="gemm", edited="gemm", idle="does_nothing")
    passed, summary = github.run("push", ["1/2", "2/2"])
    assert passed and "✅ passed" in summary and "being rewritten" in summary

    commit(steady="gemm", edited="drops_last_product", idle="does_nothing")
    passed, summary = github.run("pull_request", ["1/2", "2/2"])
    assert not passed
    assert (
        '`launch[0].symbol: "gemm" → "drops_last_product"`' in summary and "### New failures (1)" in summary
    )
    results = {r.name: (r.verdict, r.carried) for r in open_run(github.home / "report/runs/host").instances}
    assert results == {"steady": ("passed", True), "edited": ("wrong", False), "idle": ("known", False)}
    assert sorted(path.name for path in github.home.glob("artifacts/reports/*")) == ["host.html", "host.xml"]
