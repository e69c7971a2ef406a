"""Decodes sampled stacks, and close-ups by other tracers."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rltrace import records
from rltrace.model.clock import Clock
from rltrace.model.files import NANOSECOND, Note, parse_log, read_bytes, read_notes
from rltrace.model.run import CloseUp, Intervals, SampledThread
from rltrace.records import Frame


@dataclass(frozen=True)
class Sampled:
    threads: dict[str, list[SampledThread]]  # by the name of the process's directory
    landmarks: dict[str, str]
    problems: list[str]


def read_samples(raw: Path, clock: Clock) -> Sampled:
    sampled = Sampled(defaultdict(list), {}, [])
    for directory in sorted(raw.glob(f"{records.STACKS_PREFIX}*")):
        notes = read_notes(directory)
        frames = {note["frame"]: Frame(*note["value"]) for note in notes if "frame" in note}
        stacks = [tuple(frames[n] for n in note["value"]) for note in notes if "stack" in note]
        log = parse_log(read_bytes(directory / records.SAMPLES))
        log = log[
            (log["b"] >= 0)
            & (log["b"] < len(stacks))
            & (clock.seconds(log["a"]) >= 0)
            & (log["c"] > 0)
        ]
        for note in notes:
            if "landmarks" in note:
                sampled.landmarks.update(note["landmarks"])
                period = 1 / note["rate"]
            elif "problem" in note:
                sampled.problems.append(note["problem"])
            elif "thread" in note:
                own = np.sort(log[log["subject"] == note["thread"]], order="a")
                starts = clock.seconds(own["a"])
                used, which = np.unique(own["b"], return_inverse=True)
                process, name = note["value"]
                stretches = Intervals(starts, starts + own["c"] * NANOSECOND)
                thread = SampledThread(
                    name, tuple(stacks[n] for n in used), which, stretches, period
                )
                sampled.threads[process].append(thread)
    return sampled


def close_up(note: Note, clock: Clock) -> CloseUp:
    events = np.array(note["events"], np.int64).reshape(-1, 3)
    starts = note["start"] + events[:, 1]
    first, last = clock.seconds(note["distorted"]).tolist()
    return CloseUp(
        tracks=tuple(name[0] for name in note["names"]),
        frames=tuple(Frame(*name[1:]) for name in note["names"]),
        which=events[:, 0],
        times=Intervals(clock.seconds(starts), clock.seconds(starts + events[:, 2])),
        distorted=(first, last),
    )
