"""The processes that traced processes have started."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator

import psutil

RAY_SERVICE = re.compile(r"^ray::|/ray/(core|_private|dashboard|autoscaler)/")


class Family:
    """One look at the process table."""

    def __init__(self) -> None:
        self._children: dict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.process_iter(["ppid"]):
            if process.info["ppid"] != process.pid:
                self._children[process.info["ppid"]].append(process)

    def helpers(self, pid: int) -> Iterator[psutil.Process]:
        """Descendants that may work for it, such as a simulator; not a cluster that it started."""
        for child in self._children[pid]:
            if not _is_ray(child):
                yield child
                yield from self.helpers(child.pid)

    def cluster(self, pid: int) -> Iterator[psutil.Process]:
        """Ray's own processes, where this one started Ray."""
        for child in filter(_is_ray, self._children[pid]):
            yield child
            yield from self.cluster(child.pid)


def _is_ray(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(map(RAY_SERVICE.search, process.cmdline()[:3]))
    return False


def end(processes: list[psutil.Process], grace_seconds: float) -> None:
    for process in psutil.wait_procs(processes, timeout=grace_seconds)[1]:
        with contextlib.suppress(psutil.Error):  # psutil makes sure that the pid is still theirs.
            process.kill()
