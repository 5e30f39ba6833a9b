"""Time and memory of `muster report` and `muster diff` on a large run, and its page's speed in Chromium.

    python benchmarks/reports.py DIR --instances 400000

The library and its run are made in DIR, and reused if they are there. The browser needs the `test` extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from library import write_library

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

ACTIONS = {
    "search": "input.value = 'f64 -relu'; input.dispatchEvent(new Event('input'))",
    "clear": "input.value = ''; input.dispatchEvent(new Event('input'))",
    "sort by name": "document.querySelector('#instances th button').click()",
    "next page": "document.querySelector('#instances .pager button:last-child').click()",
}


def measure(label, output, *arguments):
    started = time.monotonic()
    with output.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "muster", *map(str, arguments)], stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, label
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    sizes = f"{usage.ru_maxrss / 1e3:6.0f} MB held {output.stat().st_size / 1e6:7.2f} MB written"
    print(f"{label:28}{cpu:7.1f} s CPU {wall:7.1f} s wall {sizes}", flush=True)


def measure_page(page):
    """By the CPU time of the page's thread, which includes layout."""
    from orchestrator.reporting.conftest import start_browser

    with tempfile.TemporaryDirectory() as home, start_browser(Path(home)) as browser:

        def spent():
            browser.execute_script("document.body.offsetHeight")
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        browser.execute_cdp_cmd("Performance.enable", {})
        browser.get(page.absolute().as_uri())
        print(f"{'page: open':28}{spent():7.2f} s CPU")
        for label, script in ACTIONS.items():
            before = spent()
            browser.execute_script(f"const input = document.querySelector('#instances input'); {script}")
            print(f"{'page: ' + label:28}{spent() - before:7.2f} s CPU")


def main(folder, instances):
    run, pack = folder / "run", folder / "library.yaml"
    saved, altered, scratch = folder / "list.json", folder / "altered.json", folder / "output"
    if not run.exists():
        write_library(folder, instances, "yaml")
        options = ["--level", "quick", "--m", 1, "--n", 1, "--k", 1]
        measure("sweep", scratch, "sweep", "--pack", pack, "--run", run, *options)
    for name in ("text", "json", "csv", "junit", "markdown", "html"):
        measure(f"report, {name}", folder / f"report.{name}", "report", run, "--format", name)
    measure("list", saved, "list", "--pack", pack, "--format", "json")
    with saved.open() as lines, altered.open("w") as file:
        file.writelines(line.replace('"id": "', '"id": "0').replace("i32 k", "i64 k") for line in lines)
    measure("diff, two runs", scratch, "diff", run, run)
    measure("diff, list and pack", scratch, "diff", saved, pack)
    measure("diff, lists, all changed", scratch, "diff", saved, altered)
    measure_page(folder / "report.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--instances", type=int, default=40_000)
    main(**vars(parser.parse_args()))
