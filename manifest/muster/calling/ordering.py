"""Ordering a call with the work of libraries that queue on other streams than it does."""

from collections.abc import Callable, Iterable

from muster.devices.interop import Guest
from muster.errors import Unsupported


def launch_in_order(
    launch: Callable[[], None], guest: Guest, stream: int, others: Iterable[int | None], is_joined: bool
) -> None:
    """Launch on a stream after the earlier work of the others and, if `is_joined`, before their later work.

    None stands for a stream that its library does not tell. That library has ordered its earlier work as it
    exported its tensor, and only waiting keeps its later work behind the launch.
    """
    is_capturing, others = guest.is_capturing(stream), set(others) - {stream}
    known = [other for other in others if other is not None]
    # No event passes between a graph that is being captured and work outside it.
    ordered = [other for other in known if guest.is_capturing(other) == is_capturing]
    if is_joined and not is_capturing and ordered != known:
        raise Unsupported(
            "an input's library is capturing a graph, but out's is not, so the call would be left out; "
            "pass the capturing stream as stream="
        )
    for other in ordered:
        guest.order(other, stream)
    launch()
    if is_joined:
        for other in ordered:
            guest.order(stream, other)
        if None in others and not is_capturing:
            guest.synchronize(stream)
