import json
import os
from pathlib import Path

import pytest

from muster_sweep.timing.bench_file import open_bench
from support.commands import muster


class Benched:
    """A bench run's process and what it stored. Keywords define the instances of the simulated device."""

    def __init__(self, folder, *arguments, env=None, **instances):
        self.folder = folder / f"run-{len(list(folder.glob('run-*')))}"
        self.log = self.folder.with_name(f"log-{self.folder.name}")
        self.env = env or {}
        if instances:
            arguments = ("--plugin", "toy", *arguments)
            self.env = self.env | {
                "PYTHONPATH": os.pathsep.join(
                    filter(None, (str(Path(__file__).parent), os.getenv("PYTHONPATH")))
                ),
                "MUSTER_PLUGINS": "toy,vendor",
                "TOY_INSTANCES": json.dumps([{"name": name, **keys} for name, keys in instances.items()]),
                "TOY_LOG": str(self.log),
                "MUSTER_CACHE_DIR": str(folder / "cache"),
                "OPENBLAS_NUM_THREADS": "1",
            }
        self.process = muster("bench", "--run", self.folder, *arguments, env=self.env)
        self.status, self.text = self.process.returncode, self.process.stdout
        assert self.status != 2, self.process.stderr
        self.run = open_bench(self.folder)

    def entries(self, ranking=0):
        """Each instance's first entry in a ranking, which is its fastest."""
        return {entry.name: entry for entry in reversed(self.run.rankings[ranking].entries)}

    def events(self):
        """What the simulated device did while it was being timed."""
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture(scope="session")
def benched():
    return Benched
