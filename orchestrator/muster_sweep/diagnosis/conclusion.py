"""What the investigation of a failure comes to."""

from msgspec import Struct

from muster_sweep.cases.case import Case
from muster_sweep.verdicts import FailureMap, Verdict


class Conclusion(Struct, frozen=True):
    verdict: Verdict
    message: str
    case: Case
    is_confirmed: bool = True
    map: FailureMap | None = None
