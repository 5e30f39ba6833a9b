"""xdist's load scheduling, with each item going to a worker that has a device for it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from muster_sweep.workers.dispatch import Dispatch


def worker_of(node: Any) -> int:
    """A node's number among the plan's workers. A replacement has the same."""
    return int(node.gateway.spec.worker)


class DeviceScheduling(LoadScheduling):  # type: ignore[misc]
    """Workers hold one item at a time and stay until the end, so that any of them can take over lost work."""

    def __init__(self, config: pytest.Config, dispatch: Dispatch, send: Callable[[Any, bytes], None]) -> None:
        super().__init__(config)
        self._dispatch, self._send = dispatch, send
        #: The index of the empty item that is sent after each real one.
        self._pause = len(dispatch.items)
        self.pending = list(dispatch.waiting)

    @property
    def tests_finished(self) -> bool:
        return not any(self.node2pending.values()) and not any(map(self._dispatch.can_run, self.pending))

    @property
    def collection_is_completed(self) -> bool:
        """Collections cannot differ, so no worker waits for a slower one's."""
        return bool(self.node2collection)

    def add_node_collection(self, node: Any, collection: list[str], *_: Any) -> None:
        self.node2collection[node] = self.collection = collection

    def schedule(self) -> None:
        for node in self.nodes:
            self.check_schedule(node)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if node.shutting_down or self.node2pending[node] or node not in self.node2collection:
            return
        if taken := self._dispatch.take(worker_of(node), self.pending):
            item, work = taken
            self.pending.remove(item)
            self.node2pending[node].append(item)
            with suppress(OSError):  # The worker has just died, and xdist is about to say so.
                self._send(node, work)
                node.send_runtest_some([item, self._pause])

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        if item_index != self._pause:
            self.node2pending[node].remove(item_index)
            if not self._dispatch.finish(worker_of(node), item_index):
                self.pending.insert(0, item_index)
            self.schedule()
