"""cuBLASLt, selected only by `--plugin cublas`."""

import muster


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    raise muster.Unavailable("it has no instances")
