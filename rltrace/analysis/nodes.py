"""Each machine's part in a training, and what moving data between processes costs."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from rltrace import phases, records
from rltrace.analysis import overview, paths, pipeline
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath, Intervals, Process, Run

IDLE = "idle"
GAUGES = {"samples": records.SAMPLE_BYTES, "weights": records.WEIGHT_BYTES}


@dataclass(frozen=True)
class NodeShare:
    """Means over the training's processes on one machine, in its typical iterations."""

    node: str
    roles: dict[str, int]
    busy: float
    phases: dict[str, float]  # shares of the time, `idle` included
    busy_during: dict[str, float]  # by the stage that the iteration is in
    sent_bytes: dict[str, float]  # of samples and of weights, by all of them in an iteration


@dataclass(frozen=True)
class Transfer:
    """In a typical iteration."""

    seconds: float  # on the critical path: packing, unpacking, and waiting that no work explains
    bytes: float


def workers_by_node(run: Run, budget: Budget) -> dict[str, list[Process]]:
    by_node: dict[str, list[Process]] = {node.name: [] for node in run.nodes}
    for process in (budget.training.process, *budget.training.actors):
        if process.role != phases.WORKER:
            by_node.setdefault(process.node, []).append(process)
    return by_node


def node_shares(run: Run, budget: Budget) -> list[NodeShare]:
    stages = overview.stage_intervals(budget)
    return [
        _share(node, processes, budget, stages)
        for node, processes in workers_by_node(run, budget).items()
    ]


def _share(
    node: str, processes: list[Process], budget: Budget, stages: dict[str, Intervals]
) -> NodeShare:
    # A restarted actor is still one worker.
    workers = {process.actor or process.name: process.role for process in processes}
    lanes = [lane for process in processes for lane in process.lanes]

    def works(path: CallPath) -> bool:
        return path[-1].phase != phases.WAIT and budget.training.owns(path)

    def capacity(intervals: Intervals) -> float:
        return max(len(workers) * float(intervals.seconds.sum()), 1e-9)

    shares: dict[str, float] = defaultdict(float)
    during = dict.fromkeys(stages, 0.0)
    for lane in lanes:
        nodes, own = lane.nodes(works), lane.during(lane.own, budget.intervals).sum(axis=0)
        for each in nodes:
            shares[paths.phase_of(lane.paths[each])] += float(own[each]) / capacity(
                budget.intervals
            )
        for stage, intervals in stages.items():
            during[stage] += float(lane.during(lane.own[:, nodes], intervals).sum()) / capacity(
                intervals
            )
    busy = min(sum(shares.values()), 1.0)
    ranked = {phase: share for phase, share in Counter(shares).most_common() if share}
    return NodeShare(node, dict(Counter(workers.values())), busy, ranked | {IDLE: 1 - busy},
                     {stage: min(share, 1.0) for stage, share in during.items()},
                     _sent_bytes(budget, processes))  # fmt: skip


def _sent_bytes(budget: Budget, among: list[Process] | None = None) -> dict[str, float]:
    return {
        what: float(np.mean(pipeline.gauge(budget.training, gauge, budget.intervals, among)[1]))
        for what, gauge in GAUGES.items()
    }


def transfers(budget: Budget) -> dict[str, Transfer]:
    def seconds(*stages: str) -> float:
        def moves(path: CallPath) -> bool:
            waits = path[-1].peer and path[-1].detail not in paths.ENV_PEERS
            return paths.stage_of(path) in stages and bool(
                path[-1].phase == phases.SERIALIZE or waits
            )

        return budget.spent(moves)

    sent = _sent_bytes(budget)
    return {
        "samples": Transfer(seconds(paths.SAMPLING, paths.LEARNING), sent["samples"]),
        "weights": Transfer(seconds(paths.SYNC), sent["weights"]),
    }
