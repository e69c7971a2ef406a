"""Turns a py-spy recording into stretches of time, and makes up for its failed reads.

A stack that changes while it is read is lost, or comes back cut off. That happens where many
short calls follow each other, so leaving such samples out would favour code that stays in one
place. Each goes to the nearest stack in time that is itself seldom seen.
"""

import bisect
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from rltrace.records import Frame

SELDOM = 0.05  # of a thread's time
FAILED_READ = re.compile(r"^\[(\S{26})\d*Z WARN .* stack trace .* for thread (\d+)", re.MULTILINE)

Stack = tuple[Frame, ...]  # outermost first


class Stretch(NamedTuple):
    """A time during which every sample of a thread showed the same stack."""

    start: int
    end: int
    stack: Stack


def by_thread(trace: bytes, log: str, epoch: int, period: int) -> dict[str, list[Stretch]]:
    """By py-spy's label. Times count from `epoch`, the wall time at which it began."""
    failures = defaultdict(list)
    for time, thread in FAILED_READ.findall(log):
        wall_time = datetime.fromisoformat(f"{time}+00:00").timestamp()
        failures[int(thread)].append(round(wall_time * 1e9) - epoch)
    return {
        label: list(mended(stretches, failures[thread], period))
        for (thread, label), stretches in _parsed(trace).items()
    }


def _parsed(trace: bytes) -> dict[tuple[int, str], list[Stretch]]:
    found = defaultdict(list)
    stacks: dict[int, list[Frame]] = defaultdict(list)
    changed: dict[int, int] = {}
    for event in json.loads(trace):
        thread, now = event["tid"], 1000 * event["ts"]
        stack, since = stacks[thread], changed.get(thread, now)
        if now > since and len(stack) > 1:
            found[thread, stack[0].function].append(Stretch(since, now, tuple(stack[1:])))
        changed[thread] = now
        if event["ph"] == "B":
            place = event["args"]
            stack.append(Frame(event["name"], place["filename"], place["line"] or 0))
        elif stack:
            stack.pop()
    return found


def mended(stretches: list[Stretch], failures: list[int], period: int) -> Iterator[Stretch]:
    of_stack, of_root = Counter[Stack](), Counter[str]()
    for start, end, stack in stretches:
        of_stack[stack] += end - start
        of_root[stack[0].function] += end - start
    seldom = SELDOM * of_stack.total()
    cut_off = {stack for stack in of_stack if of_root[stack[0].function] < seldom}
    fleeting = [s for s in stretches if of_stack[s.stack] < seldom and s.stack not in cut_off]
    if not fleeting:
        yield from stretches
        return

    def stand_in(time: int) -> Stack:
        after = bisect.bisect(fleeting, (time,))
        around = fleeting[max(after - 1, 0) : after + 1]
        return min(around, key=lambda each: abs(each.start - time)).stack

    for start, end, stack in stretches:
        # py-spy lets a stretch run on through a failed read.
        failed = failures[bisect.bisect(failures, start) : bisect.bisect(failures, end)]
        split = max(end - len(failed) * period, start + (end - start) // (len(failed) + 1))
        yield Stretch(start, split, stand_in(start) if stack in cut_off else stack)
        if split < end:
            yield Stretch(split, end, stand_in(split))
