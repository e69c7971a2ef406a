"""Rules about training that stands still. They hold however short the run is."""

import numpy as np

from rltrace import phases, records
from rltrace.analysis import advice, paths
from rltrace.analysis.budget import Budget
from rltrace.analysis.findings.evidence import MAX_GAIN, Finding, name_of, place, without
from rltrace.analysis.prediction.layout import RUNNERS, current_layout, reserved
from rltrace.analysis.words import counted, duration, factor, percent
from rltrace.model.run import CallPath, Lane, Process, Run

SHORTEST_STALL = 1.0
STALL_RATIO = 20  # to the site's other calls
STALL_SHARE = 0.3  # of a usual iteration
SHORTEST_HANG = 5.0
SHORTEST_FIRST_HANG = 30.0  # where no call has finished to compare with


def _can_stall(path: CallPath) -> bool:
    site = path[-1]
    return site.kind in (records.PLAIN, records.USER) and site.phase not in (
        phases.WAIT,
        phases.GC,
        phases.DATA,
    )


def stall(budget: Budget) -> Finding | None:
    found = (
        rule(budget, process, lane, node)
        for process, lane in budget.training.lanes()
        for node in lane.nodes(lambda path: _can_stall(path) and budget.training.owns(path))
        for rule in (_hang, _long_calls)
    )
    # Of a stalled span and its callers, which stall with it, the innermost comes last.
    return max(
        reversed(list(filter(None, found))), key=lambda each: round(each.gain, 1), default=None
    )


def _hang(budget: Budget, process: Process, lane: Lane, node: int) -> Finding | None:
    spans, site = lane.spans_of([node]), lane.sites[node]
    seconds = float((spans["end"] - spans["start"])[spans["open"]].max(initial=0))
    calls = lane.calls[-1, node]
    usual = (lane.total[-1, node] - seconds) / calls if calls else 0
    if seconds < (max(SHORTEST_HANG, STALL_RATIO * usual) if calls else SHORTEST_FIRST_HANG):
        return None
    if site.kind == records.USER and not calls:  # It may well enclose the whole training.
        return None
    return Finding(
        "stall",
        f"{process.name} has been stuck in {name_of(site)} for {duration(seconds)}",
        MAX_GAIN,
        [f"Its {calls:,.0f} earlier calls took {duration(usual)} each."] if calls else [],
        process=process.name,
        phase=site.phase,
        **place(site),
    )


def _long_calls(budget: Budget, process: Process, lane: Lane, node: int) -> Finding | None:
    if budget.warmup.all() or paths.passes_through(lane.paths[node], phases.STARTUP):
        return None
    intervals, site = budget.intervals, lane.sites[node]
    worst = lane.worst[lane.blocks_in(intervals), node]
    long = worst[worst >= max(SHORTEST_STALL, STALL_SHARE * np.median(intervals.seconds))]
    calls = lane.during(lane.calls[:, node], intervals).sum() - len(long)
    if not len(long) or calls < 1:
        return None
    usual = max((lane.during(lane.total[:, node], intervals).sum() - long.sum()) / calls, 1e-7)
    if long.max() < STALL_RATIO * usual:
        return None
    share = float(long.sum() / intervals.seconds.sum())
    return Finding(
        "stall",
        f"{name_of(site)} stalled {counted(len(long), 'time')}, for up to {duration(long.max())}",
        without(share),
        [f"That is {factor(long.max() / usual)} its usual {duration(usual)}, and "
         f"{percent(min(share, 1))} of the training time. The timeline keeps each such call."],
        process=process.name,
        phase=site.phase,
        **place(site),
    )  # fmt: skip


def unschedulable(run: Run) -> Finding | None:
    if not run.cluster:
        return None
    # A training that has begun to iterate got its actors somehow, as when a cluster scales up.
    waiting = [t for t in run.trainings if not len(t.iterations) and not t.trial]
    needs = [(training, reserved(training, current_layout(run, training))) for training in waiting]
    for training, needed in [
        *needs,
        *((None, trial) for trial in run.trial_needs if not run.trainings),
    ]:
        for kind, offered in run.cluster.items():
            if needed[kind] <= offered + 1e-9:
                continue
            advised = []
            if training and kind == "CPU":
                each = training.settings.get("num_cpus_per_env_runner") or 1
                runners = int(training.settings[RUNNERS] - np.ceil((needed[kind] - offered) / each))
                advised = advice.planned(run, training, {RUNNERS: runners}) if runners >= 0 else []
            elif training:
                keys = ("num_gpus_per_learner", "num_gpus_per_env_runner")
                shares = {key: training.settings.get(key) for key in keys}
                changes = {
                    k: int(100 * v * offered / needed[kind]) / 100 for k, v in shares.items() if v
                }
                advised = [advice.unpredicted(changes)] if changes else []
            finding = Finding(
                "unschedulable",
                f"the training asks for {counted(needed[kind], kind)}, but Ray has {offered:g}",
                MAX_GAIN,
                ["Unless the cluster grows, it will wait for ever."],
                advised,
            )
            return finding.of(training) if training else finding
    return None
