"""Importing what a command needs, without the garbage collector's passes over it."""

import gc
import sys
from importlib import import_module


def import_for_good(*names: str) -> None:
    """What is imported lives until the end, so the collector need never look at it, even at the exit."""
    if sys.modules.keys() >= set(names):
        return
    gc.disable()
    try:
        for name in names:
            import_module(name)
    finally:
        gc.freeze()
        gc.enable()
