"""Chooses and names what a lane shows on the timeline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rltrace import phases, records
from rltrace.analysis import paths
from rltrace.model.run import SPAN_COLUMNS, Flags, Floats, Intervals, Lane

Spans = NDArray[np.void]

SHORTEST_GAP = 50e-6
SHORTEST_SUM = 0.1
MAX_SPANS = 600_000  # in one timeline; Perfetto takes about 10 s for a million


def slice_name(lane: Lane, node: int) -> str:
    site = lane.sites[node]
    in_own_phase = site.phase == lane.sites[lane.parents[node]].phase
    return f"{site.phase}: {site.detail}" if in_own_phase and site.detail else site.phase


def visible_spans(lane: Lane) -> Spans:
    """Without spans that only enclose others. A task's tag passes to its main span."""
    spans = lane.spans.copy()
    kinds = np.array([site.kind for site in lane.sites])[spans["node"]]
    spans["tag"][~np.isin(kinds, (records.CALL, records.TASK, records.CYCLE))] = 0
    repeats = lane.nodes(
        lambda path: len(path) > 1 and path[-1].phase == path[-2].phase and not path[-1].detail
    )
    shown = ~np.isin(spans["node"], repeats) & ~np.isin(kinds, (records.OFFLOADED, records.POLL))
    starts = np.ascontiguousarray(spans["start"])
    first_after = np.maximum(np.searchsorted(starts, spans["end"]), np.arange(len(spans)) + 1)

    def inside(index: np.intp) -> NDArray[np.intp]:
        return np.flatnonzero(shown[index + 1 : first_after[index]]) + index + 1

    gaps = [_gaps(spans[i], spans[inside(i)]) for i in np.flatnonzero(kinds == records.POLL)]
    for index in np.flatnonzero(kinds == records.TASK):
        within = inside(index)
        within = within[spans["tag"][within] == 0]
        if len(within) and lane.sites[spans["node"][index]].phase == phases.OTHER:
            longest = within[np.argmax(spans["end"][within] - spans["start"][within])]
            spans["tag"][longest], shown[index] = spans["tag"][index], False
    return np.concatenate([spans[shown], *gaps])


def within_limit(shown: dict[Lane, Spans], limit: int) -> dict[Lane, Spans]:
    """Over the limit, each lane keeps a share: its earliest spans, and the longest of the rest."""
    if sum(map(len, shown.values())) <= limit:
        return shown
    counts = np.sort([len(spans) for spans in shown.values()])
    # Lanes that need less than an equal share leave the difference to the others.
    shares = (limit - np.cumsum(counts) + counts) // np.arange(len(counts), 0, -1)
    share = int(shares[np.argmax(counts > shares)])

    def thinned(spans: Spans) -> Spans:
        worth = spans["end"] - spans["start"]
        worth[: share // 4] = worth[spans["open"]] = np.inf
        return spans[np.sort(np.argsort(-worth, kind="stable")[:share])]

    return {lane: thinned(spans) for lane, spans in shown.items()}


def _gaps(loop: np.void, work: Spans) -> Spans:
    """However often a loop polled in vain, it shows as one wait between two pieces of work."""
    gaps = np.zeros(len(work) + 1, SPAN_COLUMNS)
    gaps["node"] = loop["node"]
    gaps["start"] = np.maximum.accumulate(np.append(loop["start"], work["end"]))
    gaps["end"] = np.append(work["start"], loop["end"])
    return gaps[np.flatnonzero(gaps["end"] - gaps["start"] >= SHORTEST_GAP)]


def straddlers(starts: Floats, ends: Floats, yielding: Flags | None = None) -> Flags:
    """Slices that outlast the one they began in. Where two clash, one that is `yielding` loses."""
    found = np.zeros(len(starts), bool)
    enclosing: list[tuple[float, int]] = []
    order = np.lexsort((-ends, starts))
    for index, start, end in zip(
        order.tolist(), starts[order].tolist(), ends[order].tolist(), strict=True
    ):
        while enclosing and enclosing[-1][0] <= start:
            enclosing.pop()
        while (
            yielding is not None
            and enclosing
            and end > enclosing[-1][0]
            and yielding[enclosing[-1][1]] > yielding[index]
        ):
            found[enclosing.pop()[1]] = True
        if enclosing and end > enclosing[-1][0]:
            found[index] = True
        else:
            enclosing.append((end, index))
    return found


class Sum(NamedTuple):
    phase: str
    start: float
    end: float
    calls: int


def sums(lane: Lane, most: int) -> Iterator[Sum]:
    """All of the lane's time: for each stretch, its phases' own times laid end to end."""
    by_phase = defaultdict(list)
    for node in lane.nodes(bool):
        phase = lane.sites[node].phase
        by_phase[paths.OWN_TIME_COUNTS_AS.get(phase, phase)].append(node)
    stretches = _stretches(lane, most)
    own, calls = lane.during(lane.own, stretches), lane.during(lane.calls, stretches)
    counted = np.array([bool(path) and paths.is_outermost(path) for path in lane.paths])
    seconds = np.array([own[:, nodes].sum(axis=1) for nodes in by_phase.values()]).T
    counts = np.array([(calls * counted)[:, nodes].sum(axis=1) for nodes in by_phase.values()]).T
    for start, limit, row, row_counts in zip(
        stretches.starts, stretches.ends, seconds, counts, strict=False
    ):
        for phase, part, count in zip(by_phase, row.tolist(), row_counts.tolist(), strict=True):
            if part >= 1e-9:
                end = min(start + part, limit)
                yield Sum(phase, start, end, round(count))
                start = end


def _stretches(lane: Lane, most: int) -> Intervals:
    """Cut where a long coarse span begins or ends; between those, as seldom as is informative."""
    edges = lane.edges
    shortest = max(SHORTEST_SUM, (edges[-1] - edges[0]) / most)
    coarse = lane.spans_of(lane.nodes(lambda path: path[-1].kind not in records.FINE_KINDS))
    long = coarse[coarse["end"] - coarse["start"] >= shortest]
    marks = np.searchsorted(edges, np.concatenate([long["start"], long["end"]]) + 1e-9) - 1
    staged = long[np.isin(long["node"], lane.nodes(lambda path: path[-1].kind == records.STAGE))]
    in_stage = Intervals(staged["start"], staged["end"]).containing(edges) >= 0
    periods = np.diff(np.floor(edges / (10 * shortest)), prepend=-1) > 0
    cuts = edges[
        np.unique([0, *np.maximum(marks, 0), *np.flatnonzero(periods & ~in_stage), len(edges) - 1])
    ]
    return Intervals(cuts[:-1], cuts[1:])
