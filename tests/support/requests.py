"""Functions that a supervisor can have its executor call."""

import os
from pathlib import Path


def process_of(runner):
    return os.getpid()


def write_to_every_socket(runner):
    for link in list(Path("/proc/self/fd").iterdir()):
        if link.is_socket():
            os.write(int(link.name), b"stray")
