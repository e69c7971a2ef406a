"""Corrects a machine's clock so that no remote call is executed before it is made."""

import math
from collections.abc import Iterable

from rltrace import records
from rltrace.model.run import Process

MARGIN = 1e-6


class Calls:
    """When each of some processes' remote calls was sent, and each of their tasks begun."""

    def __init__(self, processes: Iterable[Process] = ()) -> None:
        self._sent: dict[int, float] = {}
        self._begun: dict[int, float] = {}
        self.add(processes)

    def add(self, processes: Iterable[Process]) -> None:
        for lane in (lane for process in processes for lane in process.lanes):
            for kind, starts in ((records.CALL, self._sent), (records.TASK, self._begun)):
                spans = lane.spans_of([n for n, site in enumerate(lane.sites) if site.kind == kind])
                starts.update(spans[spans["tag"] != 0][["tag", "start"]].tolist())

    def shift_to_fit(self, others: "Calls") -> float:
        """The least that these must move, in seconds."""
        too_early = MARGIN - _least_delay(others._sent, self._begun)
        return max(too_early, 0) or min(_least_delay(self._sent, others._begun) - MARGIN, 0)


def _least_delay(sent: dict[int, float], begun: dict[int, float]) -> float:
    return min((begun[tag] - sent[tag] for tag in sent.keys() & begun.keys()), default=math.inf)
