"""xdist's gateways, with this host's workers forked by the template."""

from types import ModuleType
from typing import Any

import execnet
from execnet.gateway_base import Popen2IO

from muster_sweep.workers.template import Template


class _Pipes(Popen2IO):  # type: ignore[misc]
    """execnet waits for a worker, or kills it, only when all workers are to end."""

    def __init__(self, template: Template, execmodel: Any) -> None:
        super().__init__(*template.take_worker(), execmodel)
        self._template = template

    def wait(self) -> None:
        """The template waits for its workers when it is closed."""

    def kill(self) -> None:
        self._template.kill()


class _Gateway(execnet.Gateway):  # type: ignore[misc]
    def _rinfo(self, update: bool = False) -> None:
        """xdist asks for the worker's environment on behalf of pytest-cov, which no sweep loads."""

    def remote_exec(self, source: ModuleType) -> Any:
        """execnet would send the module's source to be compiled, though a fork can read its bytecode."""
        name = source.__name__
        return super().remote_exec(f"import {name} as module; exec(module.__loader__.get_code({name!r}))")


class Gateways(execnet.Group):  # type: ignore[misc]
    """Adds the kind of gateway `fork` to execnet's own."""

    def __init__(self, template: Template) -> None:
        super().__init__(execmodel="main_thread_only")
        self._template = template

    def makegateway(self, spec: Any) -> Any:
        if not spec.fork:
            return super().makegateway(spec)
        gateway = _Gateway(_Pipes(self._template, self.execmodel), spec)
        self._register(gateway)
        return gateway
