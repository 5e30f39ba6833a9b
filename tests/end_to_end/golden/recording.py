"""Hashes of the built-in instances' ids, cases and buffers, which a change must not move by accident.

After a change that is meant to move cases or buffers, run `python -m end_to_end.golden.recording` in
tests/. Ids move only with the kernels' own sources and contracts.
"""

import hashlib
import json
from pathlib import Path

import muster
from muster_host import HostBackend
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver
from muster_sweep.checks import values
from muster_sweep.checks.allocator import Allocator
from muster_sweep.planning.levels import LEVELS

FILE = Path(__file__).with_name("tiles.json")
_BACKEND = HostBackend()
(_HOST,) = _BACKEND.devices()
_GPU = muster.Device("cuda", 0, "", "sm_90", 132, 2**36)


def digest(pieces):
    return hashlib.sha256(b"\n".join(pieces)).hexdigest()[:16]


def cases_of(instance, level):
    device = _HOST if instance.target == "host" else _GPU
    return Deriver(instance, data_contract(instance), device, {}).derive(level, 0).cases


def buffers_of(instance, allocator):
    """Every byte that the first small case of each probe, padding and placement is given."""
    firsts = {}
    for case in cases_of(instance, "default"):
        if case.m * case.n * case.k * case.batch < 100_000:
            firsts.setdefault((case.probe, case.padding, case.place), case)
    for case in firsts.values():
        for buffer in allocator.allocate(data_contract(instance), case).buffers.values():
            yield values.to_bytes(buffer.dtype, values.image(buffer))


def record(every=72):
    """The ids of all that a bare sweep takes, and the cases and buffers of one instance in `every`."""
    instances = [instance for instance in muster.Manifest.load() if instance.plugin == "tiles"]
    allocator = Allocator(_BACKEND.open(_HOST), _HOST, 0, _HOST.memory)
    targets = dict.fromkeys(instance.target for instance in instances)
    return {
        "ids": {t: digest(f"{i.name} {i.id}".encode() for i in instances if i.target == t) for t in targets},
        "cases": {
            i.name: digest(str(case).encode() for level in LEVELS for case in cases_of(i, level))
            for i in instances[::every]
        },
        "buffers": {i.name: digest(buffers_of(i, allocator)) for i in instances[::every]},
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(record(), indent=1) + "\n")
