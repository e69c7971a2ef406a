"""trace.json.gz: Chrome's trace format, as Perfetto reads it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from rltrace import records
from rltrace.analysis import gpu, overview, samples
from rltrace.analysis.budget import Budget
from rltrace.analysis.collapse import Collapser
from rltrace.export import slices, stack_events
from rltrace.export.trace_file import Encoded, Event, encode_slices, write_events
from rltrace.model.run import Lane, Process, Run, Series

MAX_POINTS = 1000  # on one track of counters or sums
MAX_POINTS_OF_A_KIND = 15_000  # on the same track of all processes
MEGABYTE = 1e6

# For each counter: its track's name and unit, and the factor to that unit.
COUNTER_TRACKS = {
    records.PROCESS_CPU: ("CPU", "%", 100),
    records.PROCESS_MEMORY: ("memory", "MB", 1 / MEGABYTE),
    records.NODE_CPU: ("CPU", "cores busy", 1),
    records.NODE_MEMORY: ("memory", "MB", 1 / MEGABYTE),
    records.GPU_UTILISATION: ("utilisation", "%", 1),
    records.GPU_MEMORY: ("memory", "MB", 1 / MEGABYTE),
    records.GPU_POWER: ("power", "W", 1),
    records.GPU_CLOCK: ("clock", "MHz", 1),
    records.GPU_THROTTLE: ("throttle reasons", "NVML bit mask", 1),
    records.GPU_FOREIGN_MEMORY: ("memory of other programs", "MB", 1 / MEGABYTE),
    records.PROCESS_GPU_MEMORY: ("GPU memory", "MB", 1 / MEGABYTE),
}
RUNNING_TOTALS = (records.PROCESS_CPU, records.NODE_CPU)


def write_trace(run: Run, budgets: list[Budget], file: IO[bytes], all_frames: bool = False) -> None:
    write_events(_events(run, budgets, all_frames), file)


def _events(run: Run, budgets: list[Budget], all_frames: bool) -> Iterator[Event | Encoded]:
    pids, tids = _pids(run), itertools.count(1)
    shown = {lane: slices.visible_spans(lane) for p in run.processes for lane in p.lanes}
    shown = slices.within_limit(shown, slices.MAX_SPANS)
    points = max(min(MAX_POINTS, MAX_POINTS_OF_A_KIND // max(len(run.processes), 1)), 20)
    arrows = _complete_arrows(shown)
    for number, budget in enumerate(budgets):
        yield from _overview(budget, number, several=len(budgets) > 1, pid=pids[0])
    taken = set(pids)
    free_tids = (tid for tid in tids if tid not in taken)  # Perfetto moves tid == pid to the top.
    for rank, (process, pid) in enumerate(zip(run.processes, pids, strict=False)):
        yield from _named(
            "process", pid, rank, process.name + f" on {process.node}" * (len(run.nodes) > 1)
        )
        for lane in process.lanes:
            thread = "" if lane.thread == "MainThread" else f"{lane.thread}: "
            tid = next(free_tids)
            yield from _named("thread", pid, tid, f"{thread}spans")
            yield from _spans(lane, shown[lane], arrows, pid, tid)
            yield from _close_ups(lane, shown[lane], all_frames, pid, tid, free_tids)
            tid = next(free_tids)
            yield from _named("thread", pid, tid, f"{thread}summed by phase")
            yield from _sums(lane, points, pid, tid)
            yield from _device(lane, f"{thread}GPU", pid, free_tids)
        yield from _samples(run, process, all_frames, pid, free_tids)
        yield from _counters(process.counters, points, pid)
        yield from _gauges(process, pid)
    for node, pid in zip(run.nodes, pids[len(run.processes) :], strict=True):
        yield from _named("process", pid, len(pids), f"node {node.name}")
        yield from _counters(node.counters, MAX_POINTS, pid)
        for card in node.gpus:
            yield from _counters(card.counters, MAX_POINTS, pid, f"GPU {card.index} ")


def _pids(run: Run) -> list[int]:
    """For each process, then each node. Perfetto shows them, and merges any that are equal."""
    spare = itertools.count(max((process.pid for process in run.processes), default=0) + 1)
    pids: dict[int, None] = {}
    for process in run.processes:
        pids[next(spare) if process.pid in pids else process.pid] = None
    return [*pids, *(next(spare) for _ in run.nodes)]


def _named(what: str, pid: int, rank: int, name: str) -> Iterator[Event]:
    base = {"ph": "M", "pid": pid, "tid": rank if what == "thread" else pid}
    yield base | {"name": f"{what}_name", "args": {"name": name}}
    yield base | {"name": f"{what}_sort_index", "args": {"sort_index": rank}}


def _times(start: Any, end: Any) -> tuple[Any, Any]:
    """`ts` and `dur`. Both edges round to nanoseconds first, so touching slices never overlap."""
    first, last = np.rint(start * 1e9), np.rint(end * 1e9)
    return first / 1000, (last - first) / 1000


def _floating(event: Event, start: float, end: float) -> tuple[Event, Event]:
    """The two ends of a slice that belongs to no thread."""
    first, last = (round(time * 1e9) / 1000 for time in (start, end))
    return event | {"ph": "b", "ts": first}, event | {"ph": "e", "ts": last, "args": {}}


def _overview(budget: Budget, number: int, several: bool, pid: int) -> Iterator[Event]:
    iterations = budget.training.iterations
    if not len(iterations):
        return
    # A plain id makes a track above all processes, named after its first slice.
    track = {"cat": "overview", "id": number + 1, "pid": pid, "tid": pid}
    title = f"overview of {budget.training.label}" if several else "overview"
    begin, end = _floating(track | {"name": title}, iterations.starts[0], iterations.ends[-1])
    yield begin
    for row, turns in enumerate(overview.turns(budget)):
        for turn in turns:
            name = f"{turn.stage} (summed)" if turn.summed else turn.stage
            event = track | {"name": name, "args": {"iteration": row + 1}}
            yield from _floating(event, turn.start, turn.end)
    yield end


def _complete_arrows(shown: Mapping[Lane, slices.Spans]) -> set[int]:
    """The tasks whose call and execution were both kept, in that order."""
    sent: dict[int, float] = {}
    received: dict[int, float] = {}
    for lane, spans in shown.items():
        tagged = spans[spans["tag"] != 0]
        for node, start, tag in tagged[["node", "start", "tag"]].tolist():
            if lane.sites[node].kind != records.CYCLE:
                (sent if lane.sites[node].kind == records.CALL else received)[tag] = start
    return {tag for tag, start in received.items() if sent.get(tag, np.inf) <= start}


def _spans(
    lane: Lane, spans: slices.Spans, arrows: set[int], pid: int, tid: int
) -> Iterator[Event | Encoded]:
    templates = [
        _template(lane, node) | {"pid": pid, "tid": tid} for node in range(len(lane.sites))
    ]
    straddling = np.zeros(len(spans), bool)
    if any(site.kind == records.USER for site in lane.sites):  # In generators and coroutines.
        straddling = slices.straddlers(spans["start"], spans["end"])
    special = straddling | spans["open"] | (spans["tag"] != 0)
    plain = spans[~special]
    yield from encode_slices(templates, plain["node"], *_times(plain["start"], plain["end"]))

    for index in np.flatnonzero(special):
        node, start, end, tag, _, is_open = spans[index].item()
        ts, dur = _times(start, end)
        site, event = lane.sites[node], templates[node] | {"ts": ts, "dur": dur}
        if site.kind == records.CYCLE and tag:
            event["args"] = {"env_steps": tag - 1}
        elif tag in arrows:
            direction = "flow_out" if site.kind == records.CALL else "flow_in"
            event |= {"bind_id": f"0x{tag % 2**64:x}", direction: True}
        if is_open:
            event["name"] += " (unfinished)"
            event["args"] = event.get("args", {}) | {"unfinished": True}
        if straddling[index]:
            identity = {"cat": "span", "id2": {"local": f"0x{tid:x}{index:08x}"}}
            yield from _floating(event | identity, start, end)
        else:
            yield event


def _template(lane: Lane, node: int) -> Event:
    site = lane.sites[node]
    args = {"detail": site.detail, "source": site.file and f"{site.file}:{site.line}"}
    args = {key: value for key, value in args.items() if value}
    return {"ph": "X", "name": slices.slice_name(lane, node)} | ({"args": args} if args else {})


def _slice(name: str, start: float, end: float, pid: int, tid: int, **args: Any) -> Event:
    ts, dur = _times(start, end)
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def _device(lane: Lane, name: str, pid: int, tids: Iterator[int]) -> Iterator[Event]:
    nodes = [
        node
        for node, path in enumerate(lane.paths)
        if path and (gpu.is_compute(path) or gpu.is_copy(path) or path[-1].kind == records.USER)
    ]
    spans = lane.device_spans[np.isin(lane.device_spans["node"], nodes)]
    if len(spans):
        tid = next(tids)
        yield from _named("thread", pid, tid, name)
        for node, start, end, *_ in spans[
            ~slices.straddlers(spans["start"], spans["end"])
        ].tolist():
            phase = "copy" if gpu.is_copy(lane.paths[node]) else slices.slice_name(lane, node)
            yield _slice(f"{phase} (GPU)", start, end, pid, tid)


def _close_ups(
    lane: Lane, spans: slices.Spans, all_frames: bool, pid: int, tid: int, tids: Iterator[int]
) -> Iterator[Event]:
    tracks = defaultdict(list)
    for close_up in lane.close_ups:
        for track, start, end, frame in stack_events.close_up_slices(
            close_up, collapse=not all_frames
        ):
            tracks[track].append((start, end, frame))
    for track, calls in tracks.items():
        own_tid, around = (next(tids), spans[:0]) if track else (tid, spans)
        yield from _named("thread", pid, own_tid, track) if track else ()
        # Two clocks never agree exactly; a call that crosses the edge of a span is left out.
        starts = np.append([call[0] for call in calls], around["start"])
        ends = np.append([call[1] for call in calls], around["end"])
        clashes = slices.straddlers(starts, ends, np.arange(len(starts)) < len(calls))
        for (start, end, frame), clash in zip(calls, clashes, strict=False):
            if not clash:
                source = {"source": f"{frame.file}:{frame.line}"} if frame.file else {}
                yield _slice(frame.function, start, end, pid, own_tid, **source) | {
                    "cat": "close-up"
                }


def _samples(
    run: Run, process: Process, all_frames: bool, pid: int, tids: Iterator[int]
) -> Iterator[Event]:
    collapser = Collapser(run.landmarks)
    for thread in samples.working_threads(run, process):
        tid, name = next(tids), "" if thread.thread == "MainThread" else f"{thread.thread}: "
        yield from _named("thread", pid, tid, f"{name}sampled")
        yield from stack_events.profile(thread, None if all_frames else collapser, pid, tid)
        for phase, start, end in (
            stack_events.inferred_phases(thread, collapser) if run.attached else ()
        ):
            yield _slice(phase, start, end, pid, tid, sampled=True)


def _sums(lane: Lane, most: int, pid: int, tid: int) -> Iterator[Event]:
    for each in slices.sums(lane, most):
        event = _slice(f"{each.phase} (summed)", each.start, each.end, pid, tid, calls=each.calls)
        yield event | {"cat": "summarised"}


def _counters(
    counters: Mapping[str, Series], most: int, pid: int, prefix: str = ""
) -> Iterator[Event]:
    for counter, (name, unit, factor) in COUNTER_TRACKS.items():
        if series := counters.get(counter):
            step = 1 + len(series.times) // (2 * most)
            times, values = series.times[::step], series.values[::step]
            if counter in RUNNING_TOTALS:
                times, values = times[:-1], np.diff(values) / np.maximum(np.diff(times), 1e-9)
            yield from _points(prefix + name, unit, pid, times, values * factor)


def _gauges(process: Process, pid: int) -> Iterator[Event]:
    for lane in process.lanes:
        for node, site in enumerate(lane.sites):
            if site.kind == records.GAUGE and site.phase in (
                records.QUEUE_DEPTH,
                records.STEPS_DROPPED,
            ):
                readings, sums = np.diff(lane.calls[:, node]), np.diff(lane.total[:, node]) * 1e9
                read = readings > 0
                unit = "batches" if site.phase == records.QUEUE_DEPTH else "per batch"
                yield from _points(
                    site.phase, unit, pid, lane.edges[1:][read], sums[read] / readings[read]
                )


def _points(name: str, unit: str, pid: int, times: Iterable[float], values: Any) -> Iterator[Event]:
    for time, value in zip(times, np.round(values, 2).tolist(), strict=True):
        yield {
            "ph": "C",
            "name": name,
            "pid": pid,
            "ts": round(time * 1e6),
            "args": {f"({unit})": value},
        }
