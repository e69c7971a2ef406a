"""Rules about a cluster's machines."""

import statistics

from rltrace import phases
from rltrace.analysis import advice, nodes, paths, totals
from rltrace.analysis.findings.evidence import Evidence, Finding, without
from rltrace.analysis.prediction import costs
from rltrace.analysis.prediction.layout import LEARNERS, RUNNERS
from rltrace.analysis.words import counted, duration, factor, percent

IDLE_SHARE = 0.6
SLOWER_BY = 1.3


def idle_node(evidence: Evidence) -> Finding | None:
    run = evidence.run
    if len(run.nodes) < 2:
        return None
    usable = {node.name: node for node in run.nodes if node.complete}
    shares = [share for share in nodes.node_shares(run, evidence.budget) if share.node in usable]
    # A machine without any of this training's processes may be at work for another.
    hosts = {process.node for process in run.processes}
    shares = [s for s in shares if s.roles or (s.node not in hosts and usable[s.node].ray_cpus)]
    share = min(shares, key=lambda each: each.busy, default=None)
    if not share or 1 - share.busy < IDLE_SHARE:
        return None
    lost = {
        stage: evidence.stage_share(stage) * (1 - busy) for stage, busy in share.busy_during.items()
    }
    stage = max(lost, key=lost.__getitem__, default=paths.SAMPLING)
    cores = usable[share.node].cores
    sampling, learning = (evidence.stage_share(each) for each in (paths.SAMPLING, paths.LEARNING))
    if stage == paths.SAMPLING:
        remedy = f"Runners could use its {counted(cores, 'core')}, if Ray counts those as CPUs."
        more = {RUNNERS: evidence.before.runners + max(int(cores), 1)}
        advised = advice.planned(run, evidence.training, more)
    else:
        remedy = "More learners could use it, or APPO, which samples while it learns."
        advised = evidence.advise({LEARNERS: 2 * max(evidence.before.learners, 1)})
    return Finding(
        "idle-node",
        f"node {share.node} is idle for {percent(1 - share.busy)} of each iteration",
        without(max(min(sampling, learning), lost.get(stage, 0) * cores / evidence.before.cores)),
        [f"Most of that is during {stage}." if share.roles else "No actor runs on it.", remedy],
        advised,
    )


def slow_node(evidence: Evidence) -> Finding | None:
    per_step = {}
    for node, processes in nodes.workers_by_node(evidence.run, evidence.budget).items():
        lanes = [lane for p in processes if p.role == phases.ENV_RUNNER for lane in p.lanes]
        steps = totals.during(
            lanes,
            evidence.budget.intervals,
            lambda p: p[-1].phase == phases.INFERENCE and paths.is_outermost(p),
        )
        if steps.calls:
            per_step[node] = (
                totals.during(lanes, evidence.budget.intervals, costs.in_sample).self_seconds
                / steps.calls
            )
    if len(per_step) < 2:
        return None
    slowest = max(per_step, key=per_step.__getitem__)
    usual = statistics.median(seconds for node, seconds in per_step.items() if node != slowest)
    ratio = per_step[slowest] / usual
    if ratio < SLOWER_BY:
        return None
    # Where nobody waits for it, it only contributes less.
    affected = (
        1 / len(per_step)
        if evidence.training.asynchronous
        else evidence.stage_share(paths.SAMPLING)
    )
    return Finding(
        "slow-node",
        f"runners on node {slowest} are {factor(ratio)} slower than the others",
        without(affected * (1 - 1 / ratio)),
        [f"A step takes {duration(per_step[slowest])} there, and {duration(usual)} elsewhere.",
         "Check what else runs on it, or start Ray there with a smaller --num-cpus."],
    )  # fmt: skip
