"""Sending a function of the module that the fixture `fresh` imports, within one process."""

import sys
from unittest import mock

from muster_sweep.functions.pickling import patches_in_state, pickled, unpickled


def in_executor(fresh, module, calls=1):
    """As `check` does it, with a second run if the first shows patches."""
    patches = set()
    while True:
        with mock.patch.dict(sys.modules, stateful=module):
            data = pickled(module.f, (), patches)
        fresh()
        function = unpickled(data)[0]
        results = [function() for _ in range(calls)]
        if (found := set(patches_in_state(data))) <= patches:
            return results[-1]
        patches |= found
