"""Ordering a call with the work of libraries that queue on other streams than it does."""

from collections.abc import Callable, Iterable

from muster.devices.interop import Interop
from muster.errors import Unsupported


def launch_in_order(
    launch: Callable[[], None], interop: Interop, stream: int, others: Iterable[int | None], is_joined: bool
) -> None:
    """Launch on a stream after the earlier work of the others and, if `is_joined`, before their later work.

    None stands for the stream of a library that has no way to ask for it. That library ordered its earlier
    work when it exported its tensor. Its later work can be kept behind the launch only by waiting.
    """
    is_capturing, others = interop.is_capturing(stream), set(others) - {stream}
    known = [other for other in others if other is not None]
    # No event passes between a graph that is being captured and work outside it.
    ordered = [other for other in known if interop.is_capturing(other) == is_capturing]
    if is_joined and not is_capturing and ordered != known:
        raise Unsupported(
            "an input's library is capturing a graph, but out's is not, so the call would be left out; "
            "pass the capturing stream as stream="
        )
    for other in ordered:
        interop.order(other, stream)
    launch()
    if is_joined:
        for other in ordered:
            interop.order(stream, other)
        if None in others and not is_capturing:
            interop.synchronize(stream)
