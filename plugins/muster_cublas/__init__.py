"""cuBLASLt as instances, selected only by `--plugin cublas`. `muster bench` takes them as its baseline."""

import muster


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    from muster_cublas import catalogue, matmul

    matmul.library()
    for instance in catalogue.instances():
        manifest.add(instance)
