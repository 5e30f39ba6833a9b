"""Importing many modules at once."""

import gc
from importlib import import_module


def import_for_good(*names: str) -> None:
    """What is imported lives until the end, so the collector need never look at it."""
    gc.disable()
    try:
        for name in names:
            import_module(name)
    finally:
        gc.freeze()
        gc.enable()
