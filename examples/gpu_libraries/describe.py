"""Compile libraries' Triton kernels into packs, with no GPU."""

import argparse
from pathlib import Path

import gemlite_kernels
import inductor_kernels
import sglang_kernels
import torchao_kernels
import vllm_kernels

import muster

LIBRARIES = [vllm_kernels, sglang_kernels, torchao_kernels, gemlite_kernels, inductor_kernels]
PACKS = {name: parts for library in LIBRARIES for name, parts in library.PACKS.items()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="the folder in which the libraries are installed")
    parser.add_argument("output", type=Path, help="gets a folder for each pack")
    parser.add_argument("--pack", action="append", choices=PACKS, help="default: all")
    parser.add_argument("--target", default="sm_90")
    options = parser.parse_args()
    for name in options.pack or PACKS:
        found = (each for describe in PACKS[name] for each in describe(options.packages, options.target))
        print(muster.build([instance for each in found for instance in each], options.output / name))
