"""What sampled stacks say: time by phase, and the user's hottest lines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rltrace import phases
from rltrace.analysis import paths
from rltrace.analysis.collapse import Collapser, is_at_work, path_of, users_line
from rltrace.analysis.totals import Totals
from rltrace.model.run import Intervals, Process, Run, SampledThread
from rltrace.records import Frame

MAX_LINES = 10
SMALLEST_SHARE = 0.01

Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class HotLine:
    file: str
    line: int
    function: str
    phase: str
    role: str
    share: float  # of the time that processes of this role were sampled
    share_of_phase: float
    calling: str | None  # the library function that it spends most of that in


def working_threads(run: Run, process: Process) -> list[SampledThread]:
    """Without Ray's background threads, which never enter a phase or the user's code."""
    collapser = Collapser(run.landmarks)
    return [thread for thread in process.sampled if any(map(collapser.collapse, thread.stacks))]


def weighted(
    run: Run, process: Process, within: Intervals | None = None
) -> Iterator[tuple[Stack, float]]:
    """Each collapsed stack with its seconds."""
    collapser = Collapser(run.landmarks)
    for thread in working_threads(run, process):
        times = thread.stretches
        seconds = times.seconds
        if within is not None:
            seconds = seconds * (within.containing((times.starts + times.ends) / 2) >= 0)
        for stack, weight in zip(
            thread.stacks,
            np.bincount(thread.which, seconds, len(thread.stacks)).tolist(),
            strict=True,
        ):
            if weight:
                yield collapser.collapse(stack), weight


def sampled_seconds(process: Process) -> float:
    return max((float(thread.stretches.seconds.sum()) for thread in process.sampled), default=0)


def phase_totals(run: Run, process: Process) -> dict[str, Totals]:
    """Like exact totals, but without calls."""
    by_phase: dict[str, Totals] = defaultdict(Totals)
    for stack, seconds in weighted(run, process):
        if path := path_of(stack):
            own = paths.OWN_TIME_COUNTS_AS.get(path[-1].phase, path[-1].phase)
            for phase in {own, *(site.phase for site in path)}:
                by_phase[phase].seconds += seconds
            by_phase[own].self_seconds += seconds
    return dict(by_phase)


def hot_lines(
    run: Run, processes: Iterable[Process], within: Intervals | None = None
) -> list[HotLine]:
    """Hottest first."""
    lines: dict[tuple[str, str, Frame], Counter[str | None]] = defaultdict(Counter)
    in_phase: Counter[tuple[str, str]] = Counter()
    in_role: Counter[str] = Counter()
    for process in processes:
        stacks = list(weighted(run, process, within))
        in_role[process.role] += round(
            1e6 * min(sum(s for _, s in stacks), sampled_seconds(process))
        )
        for stack, seconds in stacks:
            path = path_of(stack)
            phase = paths.phase_of(path) if path else phases.OTHER
            in_phase[process.role, phase] += round(1e6 * seconds)
            # py-spy reads without pausing the process; a frame that changed meanwhile has no line.
            if is_at_work(stack) and (line := users_line(stack)) and line.line:
                callee = None if stack[-1] == line else stack[-1].function
                lines[process.role, phase, line][callee] += round(1e6 * seconds)
    found = [
        HotLine(frame.file, frame.line, frame.function, phase, role,
                callees.total() / in_role[role], callees.total() / in_phase[role, phase],
                callees.most_common(1)[0][0])
        for (role, phase, frame), callees in lines.items()
        if callees.total() >= SMALLEST_SHARE * in_role[role] > 0
    ]  # fmt: skip
    return sorted(found, key=lambda line: -line.share)[:MAX_LINES]
