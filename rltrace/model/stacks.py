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

LONGEST_STRETCH = 60  # seconds; py-spy runs for a few at a time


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
        stacks = {
            note["stack"]: tuple(frames[n] for n in note["value"] if n in frames)
            for note in notes
            if "stack" in note
        }
        log = parse_log(read_bytes(directory / records.SAMPLES))
        is_short = (log["c"] > 0) & (log["c"] * NANOSECOND < LONGEST_STRETCH)
        log = log[np.isin(log["b"], list(stacks)) & clock.is_plausible(log["a"]) & is_short]
        period = 1 / min(max(next((note["rate"] for note in notes if "rate" in note), 1), 1), 1000)
        for note in notes:
            if "landmarks" in note:
                sampled.landmarks.update(note["landmarks"])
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
    events = events[(events[:, 0] >= 0) & (events[:, 0] < len(note["names"]))]
    starts = note["start"] + events[:, 1]
    first, last = clock.seconds(note["distorted"]).tolist()
    return CloseUp(
        tracks=tuple(name[0] for name in note["names"]),
        frames=tuple(Frame(*name[1:]) for name in note["names"]),
        which=events[:, 0],
        times=Intervals(clock.seconds(starts), clock.seconds(starts + events[:, 2])),
        distorted=(first, last),
    )
