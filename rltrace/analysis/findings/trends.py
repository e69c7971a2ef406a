"""Rules about what gets worse as training goes on."""

import numpy as np

from rltrace import phases, records
from rltrace.analysis import paths
from rltrace.analysis.critical_path import ratio
from rltrace.analysis.findings.evidence import Evidence, Finding, culprit_in, name_of, place
from rltrace.analysis.words import duration, factor, size
from rltrace.model.run import Floats, Process

LEAST_ITERATIONS = 6
SLOWER_BY = 1.25
OUTGROWS_THE_REST_BY = 1.5  # A machine that gets busier slows every phase alike.
LEAST_LEAK_BYTES = 40e6
BYTES_PER_STORED_STEP = 4000  # in a replay buffer, besides two observations


def _thirds(values: Floats) -> tuple[float, float, float]:
    first, middle, last = (float(np.median(part)) for part in np.array_split(values, 3))
    return first, middle, last


def _rise(values: Floats) -> float:
    first, _, last = _thirds(values)
    return last - first


def _keeps_rising(values: Floats) -> bool:
    """Unlike a step up, or a rise that levels off."""
    first, middle, last = _thirds(values)
    return last > first and 0.15 <= (middle - first) / (last - first) <= 0.75


def slowdown(evidence: Evidence) -> Finding | None:
    budget = evidence.budget
    steps = budget.useful_steps[budget.typical]
    if len(steps) < LEAST_ITERATIONS or not steps.all():
        return None
    by_phase = {
        p: ratio(part[budget.typical], steps) for p, part in budget.grouped(paths.phase_of).items()
    }
    by_phase.pop(phases.EVALUATE, None)  # A better policy plays longer episodes.
    whole = np.sum(list(by_phase.values()), axis=0)
    phase = max(by_phase, key=lambda each: _rise(by_phase[each]))
    (start, _, end), (first, _, last) = _thirds(whole), _thirds(by_phase[phase])
    rest_growth = max((end - last) / max(start - first, 1e-12), 1)
    if (
        end < SLOWER_BY * start
        or not _keeps_rising(by_phase[phase])
        or last < OUTGROWS_THE_REST_BY * rest_growth * first
    ):
        return None
    by_site = budget.grouped(lambda path: culprit_in(path, phase))
    site = max(
        filter(None, by_site), key=lambda each: _rise(by_site[each][budget.typical]), default=None
    )
    culprit = name_of(site) if site else phase
    before, after = (duration(seconds * float(steps.mean())) for seconds in (first, last))
    return Finding(
        "slowdown",
        f"training has become {factor(end / start)} slower, as {culprit} grows",
        end / start,
        [f"{phase} went from {before} to {after} an iteration, over {len(steps)} iterations. "
         "Look for something that it keeps adding to."],
        process=evidence.host(site).name if site else None,
        phase=phase,
        **place(site),
    )  # fmt: skip


def memory_growth(evidence: Evidence) -> Finding | None:
    training, intervals = evidence.training, evidence.budget.intervals
    if len(intervals) < LEAST_ITERATIONS:
        return None
    leaks = {}
    for process in (training.process, *training.actors):
        series = process.counters.get(records.PROCESS_MEMORY)
        if (
            series
            and series.times[0] <= intervals.ends[0]
            and series.times[-1] >= intervals.starts[-1]
        ):
            memory = np.interp(intervals.ends, series.times, series.values) - _replay_bytes(
                evidence, process
            )
            first, _, last = _thirds(memory)
            if last - first >= LEAST_LEAK_BYTES and _keeps_rising(memory):
                leaks[process] = (last - first) / (2 / 3 * len(intervals)), series.values.max()
    if not leaks:
        return None
    process = max(leaks, key=leaks.__getitem__)
    per_iteration, peak = leaks[process]
    hourly = per_iteration * 3600 / evidence.budget.seconds
    others = f" {len(leaks) - 1} more grow too." if len(leaks) > 1 else ""
    return Finding(
        "memory-growth",
        f"{process.name} grows by {size(per_iteration)} an iteration",
        1.0,
        [f"It is at {size(peak)}, and at this rate adds {size(hourly)} an hour.{others} "
         "Look for a list or cache that the env or a callback keeps adding to."],
        process=process.name,
    )  # fmt: skip


def _replay_bytes(evidence: Evidence, process: Process) -> Floats | float:
    """A generous figure for what the replay buffer holds at the end of each typical iteration."""
    training = evidence.training
    has_buffer = any(site.phase == phases.REPLAY for lane in process.lanes for site in lane.sites)
    if not has_buffer:
        return 0.0
    capacity = training.settings.get("replay_buffer_config.capacity") or np.inf
    stored: Floats = np.minimum(np.cumsum(training.env_steps), capacity)[evidence.budget.typical]
    # Dict observations have no one size, so nothing can be said while such a buffer fills.
    observation = evidence.inference_layers.observation_bytes or 1e6
    return stored * (2 * observation + BYTES_PER_STORED_STEP)
