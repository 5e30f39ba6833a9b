"""Telling whether times are too noisy to say which of two instances is the faster."""

import statistics
from collections.abc import Sequence

#: A rival that was this much faster in a quarter of the rounds leaves a lead in doubt.
_ROUND_RATIO = 1.25
#: So does one whose faster samples lie this far below the leader's slower ones, whatever their rounds.
_OVERALL_RATIO = 2.0
#: Quartiles of fewer samples follow a single outlier.
_FEWEST = 5


def is_in_doubt(leader: Sequence[float], rival: Sequence[float]) -> bool:
    """Whether a rival may really be much faster. Close times are no doubt, since either will do."""
    if min(len(leader), len(rival)) < _FEWEST:
        return statistics.median(leader) > _OVERALL_RATIO * min(rival)
    if _quartiles(leader)[2] > _OVERALL_RATIO * _quartiles(rival)[0]:
        return True
    # What slows the whole device for a while cancels out of the ratios within rounds.
    return _quartiles([ours / theirs for ours, theirs in zip(leader, rival, strict=False)])[2] > _ROUND_RATIO


def _quartiles(values: Sequence[float]) -> list[float]:
    return statistics.quantiles(values, method="inclusive")
