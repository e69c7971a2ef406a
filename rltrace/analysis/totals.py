"""Exact calls and seconds by phase."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rltrace import phases, records
from rltrace.analysis import paths
from rltrace.model.run import CallPath, Intervals, Lane, Process


@dataclass
class Totals:
    calls: int = 0
    seconds: float = 0.0
    self_seconds: float = 0.0
    max_seconds: float = 0.0


def whole_run(process: Process) -> dict[str, Totals]:
    by_phase: dict[str, Totals] = defaultdict(Totals)
    for lane in process.lanes:
        for node in lane.nodes(bool):
            site, own = lane.sites[node], float(lane.own[-1, node])
            totals = by_phase[site.phase]
            totals.self_seconds += own
            if site.kind == records.POLL or (
                site.phase == phases.OTHER and site.kind != records.USER
            ):
                totals.seconds += own  # What such a span encloses is not part of it.
            elif paths.is_outermost(lane.paths[node]):
                totals.calls += int(lane.calls[-1, node])
                totals.seconds += float(lane.total[-1, node])
                totals.max_seconds = max(totals.max_seconds, float(lane.worst[:, node].max()))
    if sample := by_phase.get(phases.SAMPLE):
        own = sample.self_seconds
        by_phase[phases.EPISODE].seconds += own
        by_phase[phases.EPISODE].self_seconds += own
        sample.self_seconds = 0.0
    return dict(by_phase)


def during(
    lanes: Iterable[Lane], intervals: Intervals, wanted: Callable[[CallPath], object]
) -> Totals:
    """The sum over the nodes that pass the test, none of which may enclose another."""
    totals = Totals()
    calls = 0.0
    for lane in lanes:
        if nodes := lane.nodes(wanted):
            calls += lane.during(lane.calls[:, nodes], intervals).sum()
            totals.seconds += float(lane.during(lane.total[:, nodes], intervals).sum())
            totals.self_seconds += float(lane.during(lane.own[:, nodes], intervals).sum())
            worst = lane.worst[:, nodes][lane.blocks_in(intervals)].max(initial=0)
            totals.max_seconds = max(totals.max_seconds, float(worst))
    totals.calls = round(calls)
    return totals


def by_detail(process: Process) -> dict[str, dict[str, Totals]]:
    """Exact figures for each policy, callback, user's connector and so on, by phase."""
    details: dict[str, dict[str, Totals]] = defaultdict(lambda: defaultdict(Totals))
    for lane in process.lanes:
        for node in lane.nodes(lambda path: path[-1].detail and path[-1].kind != records.POLL):
            totals = details[lane.sites[node].phase][lane.sites[node].detail]
            totals.calls += int(lane.calls[-1, node])
            totals.seconds += float(lane.total[-1, node])
            totals.self_seconds += float(lane.own[-1, node])
            totals.max_seconds = max(totals.max_seconds, float(lane.worst[:, node].max()))
    return {phase: dict(totals) for phase, totals in details.items() if phase != phases.OTHER}
