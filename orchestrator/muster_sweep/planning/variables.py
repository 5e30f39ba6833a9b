"""Naming the variables that kept `--since` from carrying passes, so that a job's own can be left out."""

from collections.abc import Iterable, Mapping, Sequence

from muster.launch.environment import is_like_the_jobs, steering_names
from muster_sweep.planning.hosts import Host

#: By host and variable, one byte of its value's hash. It shows nearly every change, and reveals no value.
Marks = Mapping[str, Mapping[str, str]]


def marks_of(hosts: Sequence[Host]) -> Marks:
    return {
        host.name: {
            name: own[:2] for name, own in host.environment.items() if not is_like_the_jobs(name, own)
        }
        for host in hosts
    }


class VariableChanges:
    def __init__(self, earlier: Marks, now: Marks) -> None:
        pairs = (earlier[host].items() ^ now[host].items() for host in earlier.keys() & now.keys())
        #: Those that differ, and have not yet been found to steer an instance.
        self.unblamed = {name for differing in pairs for name, _ in differing}
        self._changed, self._seen = dict.fromkeys(sorted(self.unblamed), ""), set[tuple[str, ...]]()

    def add(self, files: Iterable[str], target: str) -> None:
        """The files of an instance that is run again."""
        if (key := (target, *files)) not in self._seen:
            self._seen.add(key)
            self.unblamed.difference_update(steering_names(self._changed, key[1:], target))

    def notes(self) -> list[str]:
        names = ", ".join(name for name in self._changed if name not in self.unblamed)
        advice = "if one only describes the job, leave it out with `env -u`"
        return [
            f"no pass is carried for code that may read these changed variables: {names}; {advice}"
        ] * bool(names)
