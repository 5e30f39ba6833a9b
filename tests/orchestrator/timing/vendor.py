"""A baseline for the simulated device, as cuBLAS is for a GPU."""

import os

import toy

import muster


@muster.hookimpl
def muster_catalogue(manifest):
    manifest.add(toy.define("blas", cost=400, fault=os.environ.get("VENDOR_FAULT", "")))
