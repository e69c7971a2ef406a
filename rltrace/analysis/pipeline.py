"""Asynchronous algorithms: how busy each stage is, and which one sets the pace."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rltrace import phases, records
from rltrace.analysis.critical_path import busy_column
from rltrace.model.run import Floats, Intervals, Lane, Process, Training

RUNNERS, ALGORITHM, AGGREGATORS = "env runners", "algorithm", "aggregators"
LEARNER_INPUT, LOADERS, LEARNER = "learner input", "GPU loaders", "learner thread"
ORDER = (RUNNERS, ALGORITHM, AGGREGATORS, LEARNER_INPUT, LOADERS, LEARNER)

SATURATED = 0.85


@dataclass(frozen=True)
class Stage:
    name: str
    lanes: tuple[tuple[Process, Lane], ...]
    workers: int
    busy: float  # the share of the time, on average over its workers


def stages(training: Training, intervals: Intervals) -> list[Stage]:
    """Upstream first."""
    members = defaultdict(list)
    for process, lane in training.lanes():
        # Threads of the algorithm's process may belong to a training before or after this one.
        present = process is not training.process or lane.during(lane.own, intervals).any()
        if present and (name := _stage_name(training, process, lane)):
            members[name].append((process, lane))
    found = []
    for name in filter(members.__contains__, ORDER):
        lanes = members[name]
        # A restarted actor is still one worker, and so is a loop that moves between threads.
        workers = len({
            (process.actor, lane.thread if name == LOADERS else "") for process, lane in lanes
        })  # fmt: skip
        busy = sum(lane.during(_working(lane), intervals).sum() for _, lane in lanes)
        share = float(busy / workers / intervals.seconds.sum())
        found.append(Stage(name, tuple(lanes), workers, min(share, 1)))
    return found


def _working(lane: Lane) -> Floats:
    # Evaluation beside the training loop holds nothing up.
    beside = lane.nodes(lambda path: any(site.kind == records.OVERLAP for site in path[:-1]))
    column: Floats = busy_column(lane) - lane.own[:, beside].sum(axis=1)
    return column


def _stage_name(training: Training, process: Process, lane: Lane) -> str | None:
    if lane.nodes(lambda p: p[-1].kind in (records.CYCLE, records.OFFLOADED) and training.owns(p)):
        return ALGORITHM
    if process.role in (phases.ENV_RUNNER, phases.AGGREGATOR):
        return RUNNERS if process.role == phases.ENV_RUNNER else AGGREGATORS
    if lane.nodes(lambda path: path[-1].phase == phases.LEARN and path[-1].kind == records.STAGE):
        return LEARNER
    if lane.nodes(lambda path: path[-1].phase == phases.LEARN_BATCH):
        return LEARNER_INPUT if lane.nodes(lambda path: path[0].kind == records.TASK) else LOADERS
    return None


def limiting(pipeline: list[Stage]) -> Stage:
    """The last saturated stage: those before it may be just as busy, making what it drops."""
    saturated = [stage for stage in pipeline if stage.busy >= SATURATED]
    return saturated[-1] if saturated else max(pipeline, key=lambda stage: stage.busy)


def gauge(
    training: Training, name: str, intervals: Intervals, among: list[Process] | None = None
) -> tuple[Floats, Floats]:
    """The number of readings in each interval, and their sum."""
    readings, values = np.zeros((2, len(intervals)))
    processes = (training.process, *training.actors) if among is None else among
    for lane in (lane for process in processes for lane in process.lanes):
        for node, site in enumerate(lane.sites):
            if site.kind == records.GAUGE and site.phase == name:
                readings += lane.during(lane.calls[:, node], intervals)
                values += lane.during(lane.total[:, node], intervals) * 1e9  # Stored as a time is.
    return readings, values
