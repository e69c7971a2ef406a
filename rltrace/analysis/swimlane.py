"""One typical iteration, as a few bars for each process: who works, and who waits for whom."""

from dataclasses import dataclass

import numpy as np

from rltrace import phases
from rltrace.analysis import paths
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath, Intervals, Lane, Process

LANES_PER_ROLE = 6
MAX_BARS = 150  # in one lane
MAX_TURNS = 12  # An iteration of more turns than this is shown from its start, not whole.
SHORTEST_SHARE = 1e-3


@dataclass(frozen=True)
class Bar:
    label: str  # a stage, or what is waited for
    waiting: bool
    start: float  # from the start of the iteration
    seconds: float


@dataclass(frozen=True)
class Swimlane:
    iteration: int  # from 1
    start: float
    seconds: float  # as much of it as is shown
    whole: bool
    lanes: dict[str, list[Bar]]
    left_out: int  # processes


def swimlane(budget: Budget) -> Swimlane:
    training = budget.training
    row = _typical_row(budget)
    start, end = training.iterations.starts[row], training.iterations.ends[row]
    shown = _chosen(budget, Intervals(np.array([start]), np.array([end])))
    lanes = {}
    for process in shown:
        for lane in process.lanes:
            name = (
                process.name
                if lane is process.lanes[0]
                else f"{process.name}: {lane.thread.strip('_')}"
            )
            if bars := _bars(budget, lane, start, end):
                lanes[name] = bars
    turns = [
        [bar for bar in bars if bar.label in (paths.SAMPLING, paths.LEARNING)]
        for bars in lanes.values()
    ]
    seconds = min(
        [end - start, *(each[2 * MAX_TURNS].start for each in turns if len(each) > 2 * MAX_TURNS)]
    )
    lanes = {
        name: [
            bar for bar in bars if bar.start < seconds and bar.seconds > SHORTEST_SHARE * seconds
        ][:MAX_BARS]
        for name, bars in lanes.items()
    }
    return Swimlane(row + 1, float(start), float(seconds), bool(seconds == end - start),
                    {name: bars for name, bars in lanes.items() if bars},
                    1 + len(training.actors) - len(shown))  # fmt: skip


def _typical_row(budget: Budget) -> int:
    """Near the median in length, and early, since later ones keep fewer of their spans."""
    rows = np.flatnonzero(budget.typical)
    seconds = budget.training.iterations.seconds[rows]
    distance = np.abs(seconds / np.median(seconds) - 1)
    return int(rows[np.argmax(distance <= max(distance.min(), 0.1))])


def _chosen(budget: Budget, period: Intervals) -> list[Process]:
    """Of many colleagues, the busiest and the least busy."""
    chosen = [budget.training.process]
    for role in phases.ROLES:
        members = budget.training.with_role(role)
        busy = {p: sum(lane.during(lane.own, period).sum() for lane in p.lanes) for p in members}
        ranked = sorted(filter(busy.__getitem__, members), key=busy.__getitem__)
        half = LANES_PER_ROLE // 2
        chosen += [process for process in members if process in ranked[:half] + ranked[-half:]]
    return chosen


def _label(path: CallPath) -> str | None:
    """For a span that begins a stage, and for a wait for another process outside sampling."""
    site, callers = path[-1], path[:-1]
    if site.phase == phases.WAIT:
        hidden = paths.passes_through(callers, phases.SAMPLE) or paths.whole_phase(callers)
        return f"waits for {site.detail}" if site.peer and site.detail and not hidden else None
    if not callers and site.phase in (phases.ENV_STEP, phases.ENV_RESET):
        return paths.SAMPLING
    stage = paths.stage_of(path)
    return stage if stage != paths.REST == paths.stage_of(callers) else None


def _bars(budget: Budget, lane: Lane, start: float, end: float) -> list[Bar]:
    """Callers first, so that a wait is drawn over the stage that it is part of."""
    labels = {node: _label(lane.paths[node]) for node in lane.nodes(budget.training.owns)}
    spans = lane.spans_of([node for node, label in labels.items() if label])
    spans = spans[(spans["end"] > start) & (spans["start"] < end)]
    firsts, lasts = np.maximum(spans["start"], start), np.minimum(spans["end"], end)
    return [
        Bar(labels[node] or "", lane.sites[node].phase == phases.WAIT, first - start, last - first)
        for node, first, last in zip(
            spans["node"].tolist(), firsts.tolist(), lasts.tolist(), strict=True
        )
    ]
