"""What a binary says about itself."""

from msgspec import Struct

from muster.arguments import Parameter


class Metadata(Struct, frozen=True):
    target: str
    #: Each kernel's parameters by its symbol, less the hidden ones that the runtime fills.
    kernels: dict[str, tuple[Parameter, ...]]
