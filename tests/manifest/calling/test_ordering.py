"""Ordering a call with other libraries' streams, on a device that only notes what it is asked."""

import pytest

import muster
from muster.calling.ordering import launch_in_order


class Device:
    def __init__(self, capturing):
        self.is_capturing, self.asked = capturing.__contains__, []

    def order(self, earlier, later):
        self.asked.append((earlier, later))

    def synchronize(self, stream):
        self.asked.append(f"wait for {stream}")


def asked(others, capturing=(), is_joined=True):
    device = Device(capturing)
    launch_in_order(lambda: device.asked.append("launch"), device, 7, others, is_joined)
    return device.asked


def test_a_launch_comes_between_another_librarys_earlier_and_later_work():
    assert asked([0, 7, 0]) == asked([0], capturing=[0, 7]) == [(0, 7), "launch", (7, 0)]


def test_the_call_waits_if_a_librarys_stream_is_not_known():
    assert asked([None]) == ["launch", "wait for 7"]


def test_a_stream_that_was_given_only_waits_for_the_others():
    assert asked([0, None], is_joined=False) == [(0, 7), "launch"]


def test_a_graph_is_not_tied_to_work_outside_it():
    assert asked([0, None], capturing=[7]) == ["launch"]
    with pytest.raises(muster.Unsupported, match="would be left out"):
        asked([3], capturing=[3])
