"""Trace events for sampled stacks, and for close-ups."""

import itertools
from collections.abc import Iterator

import numpy as np

from rltrace.analysis.collapse import Collapser, Origin, origin, path_of, phase_frame
from rltrace.export.trace_file import Event
from rltrace.model.run import CloseUp, SampledThread
from rltrace.records import Frame

Slice = tuple[str, float, float, Frame]  # track, start, end


def profile(
    thread: SampledThread, collapser: Collapser | None, pid: int, tid: int
) -> Iterator[Event]:
    """What Perfetto shows as a track of samples, and as a flame graph when a range is selected."""
    nodes: dict[tuple[int, Frame], int] = {}
    leaves = []
    for stack in thread.stacks:
        node = 1
        for frame in collapser.collapse(stack) if collapser else stack:
            node = nodes.setdefault((node, frame), len(nodes) + 2)
        leaves.append(node)
    # py-spy reports changes only; put its regular samples back.
    first, last = (
        np.ceil(times / thread.period) for times in (thread.stretches.starts, thread.stretches.ends)
    )
    counts = (last - first).astype(int)
    ticks = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    sampled = np.repeat(np.array(leaves, int)[thread.which], counts)
    micros = np.maximum.accumulate(np.rint(ticks * thread.period * 1e6).astype(int))[sampled > 1]
    tree = [{"id": 1, "callFrame": _call_frame(Frame("(root)", "", 0))}]
    tree += [
        {"id": n, "parent": parent, "callFrame": _call_frame(f)} for (parent, f), n in nodes.items()
    ]
    base = {"ph": "P", "id": f"0x{tid:x}", "pid": pid, "tid": tid, "ts": 0}
    data = {
        "cpuProfile": {"nodes": tree, "samples": sampled[sampled > 1].tolist()},
        "timeDeltas": np.diff(micros, prepend=0).tolist(),
    }
    yield base | {"name": "Profile", "args": {"data": {"startTime": 0}}}
    yield base | {"name": "ProfileChunk", "args": {"data": data}}


def frame_name(frame: Frame) -> str:
    file = frame.file.replace("\\", "/").rpartition("/")[2]
    return f"{frame.function} ({file}:{frame.line})" if frame.line > 0 else frame.function


def _call_frame(frame: Frame) -> Event:
    return {"functionName": frame_name(frame), "url": frame.file, "scriptId": 0,
            "lineNumber": max(frame.line - 1, 0), "columnNumber": 0}  # fmt: skip


def inferred_phases(
    thread: SampledThread, collapser: Collapser
) -> Iterator[tuple[str, float, float]]:
    """Runs of samples that agree on a phase, as slices: for a process that has no spans."""
    paths = [path_of(collapser.collapse(stack)) for stack in thread.stacks]
    starts = thread.stretches.starts
    ends = np.minimum(thread.stretches.ends, np.append(starts[1:], np.inf))
    segments = np.cumsum(starts > np.append(0, ends[:-1]) + thread.period)
    for depth in range(1, max(map(len, paths), default=0) + 1):
        keys = [
            (segment, paths[n][:depth])
            for segment, n in zip(segments.tolist(), thread.which.tolist(), strict=True)
        ]
        for (_, path), run in itertools.groupby(range(len(keys)), keys.__getitem__):
            if len(path) == depth:
                indices = list(run)
                yield path[-1].phase, float(starts[indices[0]]), float(ends[indices[-1]])


def close_up_slices(close_up: CloseUp, collapse: bool) -> Iterator[Slice]:
    """Where none of the user's code was called, folding would leave nothing, so all is kept."""
    collapse = collapse and any(origin(frame.file) == Origin.USER for frame in close_up.frames)
    times = close_up.times
    callers: list[tuple[float, Frame | None]] = []  # each one's end, and the nearest that was kept
    for index in np.lexsort((-times.ends, times.starts)).tolist():
        number, start, end = (
            close_up.which[index],
            float(times.starts[index]),
            float(times.ends[index]),
        )
        frame, track = close_up.frames[number], close_up.tracks[number]
        while callers and callers[-1][0] <= start:
            callers.pop()
        caller = callers[-1][1] if callers else None
        is_probe = "/rltrace/probe/" in frame.file.replace("\\", "/")
        kept = Collapser.keeps(frame, caller) if collapse else not is_probe
        # What a folded frame calls is not a call that the user made.
        callers.append((end, frame if kept else phase_frame("")))
        if kept:
            yield track, start, end, frame
