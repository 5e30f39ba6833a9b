"""Deciding whether times are too noisy to say which of two instances is the faster."""

import statistics
from collections.abc import Sequence

#: The best time is in doubt if another instance was this many times as fast in a quarter of the rounds.
_ROUND_RATIO = 1.25
#: It is also in doubt if its upper quartile is this many times the other's lower quartile.
_OVERALL_RATIO = 2.0
#: With fewer samples than this, a single outlier moves the quartiles.
_FEWEST = 5


def is_in_doubt(best: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the other may really be much faster. Close times raise no doubt, since either will do."""
    if min(len(best), len(other)) < _FEWEST:
        return statistics.median(best) > _OVERALL_RATIO * min(other)
    if _quartiles(best)[2] > _OVERALL_RATIO * _quartiles(other)[0]:
        return True
    # What slows the whole device for a while cancels out of the ratios within rounds.
    return _quartiles([ours / theirs for ours, theirs in zip(best, other, strict=False)])[2] > _ROUND_RATIO


def _quartiles(values: Sequence[float]) -> list[float]:
    return statistics.quantiles(values, method="inclusive")
