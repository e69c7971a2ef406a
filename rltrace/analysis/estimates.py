"""Figures that are not exact: what windows saw inside a phase, and rltrace's own cost."""

from collections import Counter, defaultdict

import numpy as np

from rltrace import phases, records
from rltrace.analysis import paths
from rltrace.analysis.budget import Budget
from rltrace.model.run import Flags, Floats, Lane, Run

RLLIB_METRICS = "RLlib's metrics"

Place = tuple[str, str]  # stage and phase


def inside_phases(budget: Budget) -> dict[Place, dict[str, float]]:
    """Seconds of a typical iteration in each of RLlib's connector pieces, and in its metrics."""
    parts: dict[Place, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    wholes: dict[Place, float] = defaultdict(float)
    for lane in budget.lanes:
        own = lane.during(lane.own, budget.intervals).sum(axis=0)
        for node in lane.nodes(budget.training.owns):
            place = paths.stage_of(lane.paths[node]), paths.phase_of(lane.paths[node])
            wholes[place] += own[node]
            for name, share in _shares_of(lane, node, budget).items() if own[node] else ():
                parts[place][name] += share * own[node]
    spent = budget.grouped(lambda path: (paths.stage_of(path), paths.phase_of(path)))
    return {
        place: {
            name: float(seconds / wholes[place] * spent[place][budget.typical].mean())
            for name, seconds in Counter(named).most_common()
        }
        for place, named in parts.items()
        if place in spent
    }


def _shares_of(lane: Lane, parent: int, budget: Budget) -> dict[str, float]:
    children = [node for node, each in enumerate(lane.parents) if each == parent]
    sampled = [node for node in children if lane.sites[node].kind == records.INSPECTED]
    if not sampled or paths.whole_phase(lane.paths[parent]):
        return {}
    typical = lane.blocks_in(budget.intervals)
    windows = lane.inspected & typical if (lane.inspected & typical).any() else lane.inspected

    def over(blocks: Flags, column: Floats) -> float:
        return float(np.diff(column, prepend=0)[blocks].sum())

    seconds: dict[str, float] = defaultdict(float)
    for node in sampled:
        seconds[lane.sites[node].detail or RLLIB_METRICS] += over(windows, lane.total[:, node])
    whole = sum(seconds.values())
    if lane.sites[parent].phase != phases.CONNECTOR or lane.sites[parent].detail:
        # Only a pipeline is nothing but its pieces. Elsewhere, scale by the amount of work seen.
        work = lane.calls[:, [parent, *(n for n in children if lane.exact[n])]].sum(axis=1)
        if not over(typical, work):
            return {}
        own = over(typical, lane.own[:, parent])
        whole = max(whole, own * over(windows, work) / over(typical, work))
    return {name: part / whole for name, part in seconds.items() if part}


def cost_column(run: Run, lane: Lane) -> Floats:
    """rltrace's time so far: what it clocked of its bookkeeping, and a calibrated cost a span."""
    spans_per_call = [
        site.kind != records.GAUGE and site.rows and 1 / site.rows for site in lane.sites
    ]
    column: Floats = lane.calls @ np.array(spans_per_call, float) * run.span_cost + lane.cost
    return column


def tracing_cost(run: Run, budget: Budget) -> float:
    """The share of an iteration that went to rltrace."""
    by_role: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for process, lane in budget.training.lanes():
        cost = lane.during(cost_column(run, lane), budget.intervals).sum()
        by_role[process.role][process.actor or process.name] += cost
    # Colleagues pay side by side. Roles pay one after another, unless they run asynchronously.
    costs = [max(each.values()) for role, each in by_role.items() if role != phases.EVAL_RUNNER]
    paid = max(costs, default=0) if budget.training.asynchronous else sum(costs)
    return float(paid / budget.intervals.seconds.sum())
