"""Run a command with a simulated AMD device."""

import argparse
import os

import amd_rig

parser = argparse.ArgumentParser(prog="ci/amd-simulate", description=__doc__)
parser.add_argument("target", choices=amd_rig.TARGETS)
parser.add_argument("command")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()
if not amd_rig.is_installed():
    parser.error("the ROCm runtime is not installed; run ci/install-rocm")
os.execvpe(
    options.command, [options.command, *options.arguments], os.environ | amd_rig.environment(options.target)
)
