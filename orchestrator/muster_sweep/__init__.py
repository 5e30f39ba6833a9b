"""Muster's orchestrator: cases, checks, executors, the run store and reports.

The names below are public. Submodules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from muster_sweep.checking import check
    from muster_sweep.store.results import Result, Run, open_run
    from muster_sweep.sweeping import sweep
    from muster_sweep.verdicts import Finding, Verdict

__all__ = ["Finding", "Result", "Run", "Verdict", "check", "open_run", "sweep"]

_HOMES = {"check": "checking", "sweep": "sweeping", "Finding": "verdicts", "Verdict": "verdicts"}


def __getattr__(name: str) -> Any:
    """Import on first use: every `muster` command loads this package as a plugin."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'store.results')}"), name)
