"""PyTorch's own matmul and sum operations as instances, selected only by `--plugin torch`."""

from importlib.util import find_spec

import muster


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    if not find_spec("torch"):
        raise muster.Unavailable("PyTorch is not installed")
    from muster_torch.catalogue import entries

    for entry in entries():
        manifest.add(entry)
