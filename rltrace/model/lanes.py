"""Decodes one lane file."""

import os
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from rltrace import phases, records
from rltrace.model.clock import Clock
from rltrace.model.files import NANOSECOND, parse_log
from rltrace.model.run import DEVICE_COLUMNS, SPAN_COLUMNS, Floats, Lane
from rltrace.records import Site

MAX_TABLE_CELLS = 10_000_000  # Past this, neighbouring blocks merge.

MAX_DEPTH = 200
NAMELESS = Site(phases.OTHER, "its name was lost")

Integers = NDArray[np.int64]


def decode_lane(
    content: bytes,
    thread: str,
    sites: Mapping[int, Site],
    clock: Clock,
    last_seen: float,
    problem: Callable[[str], None],
) -> Lane | None:
    """Spans still open are taken to end at `last_seen`."""
    if len(content) < records.TABLE_BYTES:
        problem("the record of a thread is missing or cut short")
        return None
    slots = np.frombuffer(content, "<i8", records.MAX_NODES * records.SLOT_FIELDS)
    slots = slots.reshape(-1, records.SLOT_FIELDS)
    if failure := slots[0, records.TAG] & 0xFF:
        problem(f"part of the timeline could not be written ({os.strerror(failure)})")
    node_sites, parents = _tree(slots[:, records.ORIGIN], sites)
    slots, log = slots[: len(parents)], parse_log(memoryview(content)[records.TABLE_BYTES :])
    slots, plausible = _plausible(slots, log, node_sites, clock)
    if not plausible.all():
        problem("some of its records are damaged, and were left out")
    log = log[plausible & ((log["type"] == records.TICK) | (log["subject"] < len(parents)))]

    seconds = clock.seconds
    is_tick = _ticks(log, len(parents))
    ticks = log[is_tick]
    if not len(ticks) or len(parents) == 1:
        return None
    calls, total, worst = _tables(log, is_tick, slots)

    logged = _logged_spans(log, seconds(log["a"]), seconds(log["b"]))
    opened = np.flatnonzero(slots[1:, records.OPENED]) + 1
    opened_at = seconds(slots[opened, records.OPENED])
    timed_roots = [
        node for node, site in enumerate(node_sites)
        if node and not parents[node] and site.kind != records.GAUGE
    ]  # fmt: skip
    since_last_tick = np.maximum(total[-1] - total[-2], 0)[timed_roots].sum()
    end = max(seconds(ticks["a"])[-1] + since_last_tick, logged["end"].max(initial=0))
    if len(opened):
        end = max(end, last_seen, opened_at.max())
    total[-1, opened] += end - opened_at

    unfinished = np.zeros(len(opened), SPAN_COLUMNS)
    unfinished["node"], unfinished["start"], unfinished["end"] = opened, opened_at, end
    unfinished["tag"], unfinished["cpu"], unfinished["open"] = slots[opened, records.TAG], np.nan, 1
    spans = np.concatenate([logged, unfinished])
    spans = spans[np.lexsort((spans["node"], -spans["end"], spans["start"]))]

    def running(column: Integers) -> Floats:
        # A lane that passes to a new thread starts that thread's CPU clock afresh.
        steps = np.maximum(np.diff(column.astype(float), prepend=column[0], append=column[-1]), 0)
        return np.cumsum(steps * NANOSECOND, dtype=float)

    return Lane(
        thread=thread,
        sites=node_sites,
        parents=parents,
        edges=np.append(seconds(ticks["a"]), end + NANOSECOND),
        calls=np.maximum.accumulate(calls) * [site.rows for site in node_sites],
        total=np.maximum.accumulate(total),
        worst=worst,
        cpu=running(ticks["b"]),
        cost=running(ticks["c"]),
        inspected=np.append(ticks["subject"] == 1, False),
        spans=spans,
        device_spans=_device_spans(log[log["type"] == records.DEVICE], spans, clock),
    )


def _tree(origins: Integers, sites: Mapping[int, Site]) -> tuple[tuple[Site, ...], tuple[int, ...]]:
    node_sites, parents, depths = [Site("")], [0], [0]
    for origin in origins[1:].tolist():
        parent, number = divmod(origin, 1 << records.ORIGIN_SHIFT)
        if not origin:
            break
        parent = parent if 0 <= parent < len(parents) and depths[parent] < MAX_DEPTH else 0
        while node_sites[parent].kind == records.INSPECTED:
            parent = parents[parent]
        node_sites.append(sites.get(number, NAMELESS))
        depths.append(depths[parent] + 1)
        parents.append(parent)
    return tuple(node_sites), tuple(parents)


def _plausible(
    slots: Integers, log: NDArray[np.void], sites: tuple[Site, ...], clock: Clock
) -> tuple[Integers, NDArray[np.bool_]]:
    """The slots without impossible figures, and which records have none."""
    longest = clock.horizon / NANOSECOND
    is_gauge = np.array([site.kind == records.GAUGE for site in sites])
    slots = slots.copy()
    for column in (records.CALLS, records.TOTAL, records.WORST):
        slots[(slots[:, column] < 0) | ((slots[:, column] > longest) & ~is_gauge), column] = 0
    slots[~clock.is_plausible(slots[:, records.OPENED]) | is_gauge, records.OPENED] = 0

    kind, (a, b, c) = log["type"], (log[name] for name in "abc")
    of_gauge = is_gauge[np.minimum(log["subject"], len(sites) - 1)]
    tally = (np.minimum(a, np.minimum(b, c)) >= 0) & (
        (np.maximum(a, np.maximum(b, c)) <= longest) | of_gauge
    )
    tick = clock.is_plausible(a) & (b >= 0) & (c >= 0) & (c <= longest)
    span = clock.is_plausible(a) & clock.is_plausible(b) & (a <= b) & (kind <= records.DEVICE)
    return slots, np.where(kind == records.TALLY, tally, np.where(kind == records.TICK, tick, span))


def _ticks(log: NDArray[np.void], node_count: int) -> NDArray[np.bool_]:
    """Which records end a block."""
    positions = np.flatnonzero(log["type"] == records.TICK)
    times = log["a"][positions]
    positions = positions[times > np.maximum.accumulate(np.append(-1, times))[:-1]]
    is_tick = np.zeros(len(log), bool)
    is_tick[positions[:: 1 + len(positions) * node_count // MAX_TABLE_CELLS]] = True
    return is_tick


def _tables(
    log: NDArray[np.void], is_tick: NDArray[np.bool_], slots: Integers
) -> tuple[Floats, Floats, Floats]:
    """Calls, total and worst at each tick, with the slots as one more row."""
    is_tally = log["type"] == records.TALLY
    tallies, rows = log[is_tally], np.cumsum(is_tick)[is_tally]
    calls, total, worst = np.zeros((3, is_tick.sum() + 1, len(slots)))
    calls[rows, tallies["subject"]] = tallies["a"]
    total[rows, tallies["subject"]] = tallies["b"]
    np.maximum.at(worst, (rows, tallies["subject"]), tallies["c"])
    calls[-1], total[-1] = slots[:, records.CALLS], slots[:, records.TOTAL]
    untallied = slots[:, records.WORST] > worst.max(axis=0)
    worst[-1, untallied] = slots[untallied, records.WORST]
    total[:-1] = np.maximum.accumulate(total[:-1])
    return np.maximum(calls, 0), np.maximum(total, 0) * NANOSECOND, worst * NANOSECOND


def _logged_spans(log: NDArray[np.void], starts: Floats, ends: Floats) -> NDArray[np.void]:
    is_step = log["type"] == records.STEP
    chosen = np.isin(log["type"], (records.STEP, records.SPAN, records.CUT)) & (log["subject"] > 0)
    log, is_step = log[chosen], is_step[chosen]
    spans = np.zeros(len(log), SPAN_COLUMNS)
    spans["node"], spans["start"], spans["end"] = log["subject"], starts[chosen], ends[chosen]
    spans["open"] = log["type"] == records.CUT
    spans["tag"] = np.where(is_step, 0, log["c"])
    spans["cpu"] = np.where(is_step & (log["c"] >= 0), log["c"] * NANOSECOND, np.nan)
    return spans


def _device_spans(log: NDArray[np.void], spans: NDArray[np.void], clock: Clock) -> NDArray[np.void]:
    """Each joined with its span on the host."""
    on_host = spans[np.isin(spans["node"], log["subject"])]
    ends = {(node, start): end for node, start, end in on_host[["node", "start", "end"]].tolist()}
    columns = (log["subject"], *(clock.seconds(log[name]) for name in "abc"))
    rows = [
        (*row, ends[row[0], row[3]])
        for row in zip(*(c.tolist() for c in columns), strict=True)
        if (row[0], row[3]) in ends
    ]
    return np.array(rows, DEVICE_COLUMNS)
