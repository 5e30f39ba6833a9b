"""A problem that is wanted as a case, before `requires` has had its say."""

from msgspec import Struct

Scalars = tuple[complex, complex]


class Candidate(Struct, frozen=True):
    m: int
    n: int
    k: int
    batch: int = 1
    split_k: int = 1
    probe: str = "exact"
    #: None takes the next pair from a rotation.
    scalars: Scalars | None = None
    #: Whether to run it in two opposite arrangements of memory, rather than in the next one.
    twice: bool = False
    #: These replace the arrangement's own. The padding "none" gives the least that the contract allows.
    padding: str | None = None
    place: str | None = None
    poison: str | None = None
    repeats: int = 1
    mode: str = "plain"
    #: It is dropped if `requires` makes it cost more than this.
    most_cost: int | None = None
    group_sizes: str = ""
    surroundings: str = "quiet"
