"""A supervisor's hold on its executors."""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import closing

import pytest

import muster
from muster_host import HostBackend
from muster_sweep.cases.case import Case
from muster_sweep.execution import client, supervisor
from muster_sweep.execution.runner import ExecutorSpec
from support.commands import compiled_kernels, gemm, kernel
from support.requests import process_of, write_to_every_socket


@pytest.fixture
def own():
    backend = HostBackend()
    with closing(supervisor.Supervisor(ExecutorSpec(backend, backend.devices()[0], None, 1 << 30))) as own:
        yield own


def new_client(own):
    instance = muster.define(**gemm("right", launch=[kernel("gemm", module=str(compiled_kernels()))]))
    return client.Client(own, [instance], [0], timeout=None)


def test_an_executor_whose_end_never_comes_is_given_up(own, monkeypatch):
    """A stopped parent reports no exit, just as if its child were stuck in a driver."""
    monkeypatch.setattr(supervisor, "_EXIT_SECONDS", 0.05)
    assert not new_client(own).run([(Case(2, 2, 2), 0)])
    os.kill(stopped := own._parent._server.pid, signal.SIGSTOP)
    os.waitpid(stopped, os.WUNTRACED)
    own.replace_executor()
    assert not new_client(own).run([(Case(2, 2, 2), 0)])
    assert own._parent._server.pid != stopped


def test_batches_that_have_left_the_history_are_freed(own, monkeypatch):
    monkeypatch.setattr(client, "_MOST_CHUNKS", 2)
    clients = weakref.WeakSet()
    for _ in range(6):
        clients.add(latest := new_client(own))
        assert not latest.run([(Case(2, 2, 2), 0)])
    gc.collect()
    assert len(clients) == 2


def test_a_default_timeout_for_sockets_does_not_end_an_executor(own):
    socket.setdefaulttimeout(5)
    try:
        first = own.request("call", process_of, seconds=lambda _: 60)
        time.sleep(0.1)  # It is then waiting for a request.
        assert own.request("call", process_of, seconds=lambda _: 60) == first
    finally:
        socket.setdefaulttimeout(None)


def test_a_stray_write_to_its_socket_is_not_waited_on_for_ever(own, monkeypatch):
    monkeypatch.setattr(supervisor, "_ANSWER_SECONDS", 1)
    monkeypatch.setattr(supervisor, "_ATTEMPTS", 1)
    with pytest.raises(supervisor.ExecutorError, match="SIGKILL"):
        own.request("call", write_to_every_socket, seconds=lambda _: 60)


ABANDONS_A_PARENT = """
import pickle
from muster_host import HostBackend
from muster_sweep.execution import parent, spare

parent.fork_ahead(spare.WarmUp("host", pickle.dumps(HostBackend())))
server = parent._forked_ahead.pop()
server.control.close()
server.wait()
"""


def test_a_parent_whose_worker_has_gone_ends_in_silence():
    """A killed worker's socket closes a moment before its children are killed."""
    command = [sys.executable, "-c", ABANDONS_A_PARENT]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
