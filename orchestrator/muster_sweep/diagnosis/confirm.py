"""Confirming a failure in an executor that has run nothing else, or finding whose it really was."""

from msgspec import Struct

from muster_sweep.diagnosis.blame import Author, Replay, name_of
from muster_sweep.diagnosis.conclusion import Conclusion
from muster_sweep.diagnosis.investigate import Investigation
from muster_sweep.execution.client import Client, History
from muster_sweep.execution.health import require_health
from muster_sweep.execution.outcomes import Outcome, Trial
from muster_sweep.verdicts import Verdict


class Crowded(Struct, frozen=True):
    """The instance loads only alone, since a process has only so much room for libraries."""


def confirm(
    client: Client, trial: Trial, outcome: Outcome, history: History, has_failed: bool
) -> Conclusion | Author | Crowded | None:
    """None means that there was no failure. Raises Unhealthy.

    `history` is that of the executor in which it was seen. It is not replayed for an instance that
    `has_failed` already, since nothing could clear that one.
    """
    case, member = trial
    replay, name, investigation = (
        Replay(history),
        name_of(client.instances[member]),
        Investigation(client, member),
    )
    if had_neighbours := replay.names != [name]:
        client.supervisor.replace_executor()
    require_health(client.supervisor)  # A broken device would fail every step of the investigation.
    conclusion = investigation.conclude(case, outcome, replay.first_case(name))
    if not conclusion or conclusion.is_confirmed or not had_neighbours:
        return conclusion
    if conclusion.verdict is Verdict.load_error:
        return Crowded()
    if has_failed:
        return conclusion
    if replay.fails([name], name):  # The failure needs the instance's own earlier cases.
        return investigation.conclude(case, outcome, case) or conclusion
    if outcome.flags and not client.is_host:
        return conclusion  # A kernel must be right whatever others have left in a GPU's memory.
    return (outcome.is_fatal and replay.killer()) or replay.spoiler(name, outcome.detail) or conclusion


def author_of_death(client: Client) -> Author | None:
    """Who made the last executor die while no kernel was running. Raises Unhealthy."""
    history = client.history
    require_health(client.supervisor)
    return Replay(history).killer()
