"""What the processes of a live run are doing at this moment."""

from dataclasses import dataclass

import numpy as np

from rltrace import phases, records
from rltrace.model.run import Process, Training

SHORTEST_STALL = 10.0
STALL_ITERATIONS = 5
PATIENCE_AT_START = 120.0  # until an iteration has finished, there is nothing to compare with


@dataclass(frozen=True)
class Doing:
    process: Process
    phases: tuple[str, ...]  # outermost first
    since: float  # when the innermost began
    seconds: float


def doing(process: Process) -> list[Doing]:
    """For each thread that is inside a span; one at work comes before one that waits."""
    found = []
    for lane in process.lanes:
        spans = lane.spans[lane.spans["open"] & (lane.spans["end"] >= lane.edges[-1] - 1e-6)]
        sites = [lane.sites[node] for node in spans["node"]]
        names = [
            s.phase
            for s in sites
            if s.phase != phases.OTHER and (s.kind != records.POLL or s is sites[-1])
        ]
        if names:
            start = float(spans["start"][-1])
            found.append(
                Doing(process, tuple(dict.fromkeys(names)), start, float(spans["end"][-1]) - start)
            )
    return sorted(found, key=lambda each: each.phases[-1] == phases.WAIT)


def stalled(training: Training) -> list[Doing]:
    """Those who have been in one span for far longer than a whole iteration usually takes."""
    lengths = training.iterations.seconds
    limit = (
        max(SHORTEST_STALL, STALL_ITERATIONS * np.median(lengths))
        if len(lengths)
        else PATIENCE_AT_START
    )
    everyone = [each for process in (*training.actors, training.process) for each in doing(process)]
    # A span of the user's may enclose the whole training, and an idle learner waits by design.
    stuck = [
        each
        for each in everyone
        if each.seconds >= limit and set(each.phases) & phases.BUILT_IN - {phases.WAIT}
    ]
    at_work = [each for each in everyone if each not in stuck and each.phases[-1] != phases.WAIT]
    if len(lengths) or not at_work:
        return sorted(stuck, key=lambda each: each.phases[-1] == phases.WAIT)
    return [each for each in stuck if each.phases[-1] != phases.WAIT]


def is_over(training: Training) -> bool:
    """Whether the script has gone on to other things, so that its idle actors mean nothing."""
    ends, lanes = training.iterations.ends, training.process.lanes
    is_inside = any(
        lane.sites[node].training == training.number
        for lane in lanes
        for node in lane.spans["node"][lane.spans["open"]]
    )
    last_seen = max((series.times[-1] for series in training.process.counters.values()), default=0)
    return not is_inside and not (len(ends) and last_seen - ends[-1] < SHORTEST_STALL)
