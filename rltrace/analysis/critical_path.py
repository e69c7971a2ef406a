"""Follows waits into the processes that were waited for."""

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rltrace import records
from rltrace.analysis import paths
from rltrace.model.run import CallPath, Flags, Floats, Intervals, Lane, Process, Run

Shares = dict[CallPath, Floats]  # for each chain of spans, its own seconds in each interval

MAX_HOPS = 3  # algorithm, runner, env process
MAX_BLUR = 0.1


def add(into: Shares, shares: Iterable[tuple[CallPath, Floats]]) -> Shares:
    for path, seconds in shares:
        into[path] = into[path] + seconds if path in into else seconds
    return into


def total(shares: Shares, count: int) -> Floats:
    return sum(shares.values(), np.zeros(count))


def ratio(part: Floats, whole: Floats) -> Floats:
    """Zero where the whole is."""
    result: Floats = np.divide(
        part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole > 0
    )
    return result


@functools.lru_cache(maxsize=256)
def busy_column(lane: Lane) -> Floats:
    column: Floats = lane.own[:, lane.nodes(lambda path: not paths.is_idle(path))].sum(axis=1)
    return column


def activity(run: Run, process: Process, lane: Lane, intervals: Intervals, hops: int = 1) -> Shares:
    """What the lane did in each interval. A wait is extended by the spans that explain it."""
    own = lane.during(lane.own, intervals)
    shares: Shares = {}
    waits: dict[tuple[Process, ...], list[int]] = defaultdict(list)
    for node in np.flatnonzero(own.any(axis=0)).tolist():
        path = lane.paths[node]
        follow = path[-1].peer and hops < MAX_HOPS and not paths.whole_phase(path)
        if follow and (peers := tuple(run.peers(process, path[-1]))):
            waits[peers].append(node)
        else:
            add(shares, [(path, own[:, node])])
    for peers, nodes in waits.items():
        waited = {node: own[:, node] for node in nodes}
        add(shares, _explain(run, lane, waited, peers, intervals, hops).items())
    return shares


def _explain(
    run: Run,
    lane: Lane,
    waited: dict[int, Floats],
    peers: tuple[Process, ...],
    intervals: Intervals,
    hops: int,
) -> Shares:
    """Split the time that some nodes waited for one group of peers by what the peers did."""
    count = len(intervals)
    shares: Shares = {}
    spent: Shares = {}
    unplaced: dict[int, Floats] = {}

    # A wait that was kept as a span is matched with the very work that it waited for.
    for node, seconds in waited.items():
        spans = lane.spans_of([node] if hops == 1 else [])
        waits = Intervals(spans["start"], spans["end"])
        rows = intervals.containing((waits.starts + waits.ends) / 2)
        usable = (rows >= 0) & _is_sharp(peers, waits)
        waits, rows = waits[usable], rows[usable]
        # The span's children, such as unpacking the results, are not waiting.
        lengths = lane.during(lane.own[:, node], waits)
        work = _busiest(run, peers, waits, hops)
        scale = np.minimum(1, ratio(lengths, total(work, len(waits))))
        found = {path: _by_row(rows, part * scale, count) for path, part in work.items()}
        add(spent, found.items())
        add(shares, ((lane.paths[node] + path, part) for path, part in found.items()))
        unplaced[node] = np.maximum(seconds - _by_row(rows, lengths, count), 0)
        shares[lane.paths[node]] = seconds - total(found, count)

    # Shorter waits are known only in sum, and share the rest of the peers' work in the interval.
    work = _busiest(run, peers, intervals, hops)
    spare = {path: np.maximum(part - spent.get(path, 0), 0) for path, part in work.items()}
    supply, demand = total(spare, count), sum(unplaced.values(), np.zeros(count))
    for node, seconds in unplaced.items():
        scale = ratio(seconds, np.maximum(supply, demand))
        add(shares, ((lane.paths[node] + path, part * scale) for path, part in spare.items()))
        shares[lane.paths[node]] = np.maximum(shares[lane.paths[node]] - supply * scale, 0)
    return shares


def _by_row(rows: NDArray[np.intp], seconds: Floats, count: int) -> Floats:
    return np.bincount(rows, seconds, count).astype(float)


def _busiest(run: Run, peers: tuple[Process, ...], intervals: Intervals, hops: int) -> Shares:
    """In each interval, the activity of the thread that worked longest: the one waited for last."""
    lanes = [(peer, lane) for peer in peers for lane in peer.lanes]
    shares: Shares = {}
    if not lanes or not len(intervals):
        return shares
    choice = np.argmax([lane.during(busy_column(lane), intervals) for _, lane in lanes], axis=0)
    for index in np.unique(choice):
        chosen = choice == index
        for path, part in activity(run, *lanes[index], intervals[chosen], hops + 1).items():
            if path[-1].kind != records.POLL:
                shares.setdefault(path, np.zeros(len(intervals)))[chosen] += part
    return shares


def _is_sharp(peers: tuple[Process, ...], waits: Intervals) -> Flags:
    """Whether the peers' blocks are fine enough to say what happened inside each wait."""
    blur = np.zeros(len(waits))
    for lane in (lane for peer in peers for lane in peer.lanes):
        busy = np.diff(busy_column(lane))
        # Where in a block its work lay is unknown, which matters only if it is partly idle.
        doubt = np.concatenate([[0], np.minimum(busy, np.diff(lane.edges) - busy), [0]])
        at_edges = (
            doubt[np.searchsorted(lane.edges, times)] for times in (waits.starts, waits.ends)
        )
        blur = np.maximum(blur, sum(at_edges))
    return blur <= MAX_BLUR * waits.seconds
