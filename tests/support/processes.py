"""Starting a sweep in the background, and finding the processes that belong to it."""

import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def _status(pid):
    """A process's state and its parent; none if it is gone."""
    with suppress(OSError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return state, int(parent)
    return "Z", 0


def is_alive(pid):
    return _status(pid)[0] != "Z"


def family(pid):
    """A process's living descendants, by generation: its children first."""
    parents = {int(p.name): _status(p.name) for p in Path("/proc").iterdir() if p.name.isdecimal()}
    generations = [[pid]]
    while found := [
        p for p, (state, parent) in parents.items() if parent in generations[-1] and state != "Z"
    ]:
        generations.append(sorted(found))
    return generations[1:]


def marked(mark):
    """The living processes that inherited a mark in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [int(path.parent.name)] * (mark.encode() in path.read_bytes())
    return found


@contextmanager
def background(*arguments, env=None):
    """A `muster` process. On the way out, it and all that it started must end."""
    mark = secrets.token_hex(8)
    with subprocess.Popen(
        [sys.executable, "-m", "muster", *map(str, arguments)],
        env=os.environ | (env or {}) | {"TEST_MARK": mark},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # A background job inherits "ignore".
    ) as process:
        try:
            yield process
            process.output = process.communicate(timeout=300)[0]
        finally:
            process.kill()
    wait_for(lambda: not marked(mark))


def launches(log):
    """Each launch of the kernel `logs`: its number, m, and its host's tag."""
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [(int(number), int(m), tag) for number, m, tag in map(str.split, lines)]
