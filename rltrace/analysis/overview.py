"""Each iteration as a short sequence of stages: sampling, learning, sync."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rltrace import records
from rltrace.analysis import paths
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath, Intervals

MAX_TURNS = 16
MIN_COVERAGE = 0.8
MIN_SHARE = 1e-4
USUAL_ORDER = (paths.SAMPLING, "data", "replay", paths.LEARNING, paths.SYNC)


class Turn(NamedTuple):
    stage: str
    start: float
    end: float
    summed: bool  # many short turns laid end to end, so only the length is real


def turns(budget: Budget) -> Iterator[list[Turn]]:
    """For each iteration."""
    iterations = budget.training.iterations
    by_stage = budget.grouped(paths.stage_of)
    order = [*filter(by_stage.__contains__, USUAL_ORDER)]
    order += sorted(by_stage.keys() - {*USUAL_ORDER, paths.REST})
    for row, real in enumerate(_real_turns(budget)):
        seconds = iterations.seconds[row]
        covered = sum(turn.end - turn.start for turn in real)
        if len(real) <= MAX_TURNS and covered >= MIN_COVERAGE * seconds:
            yield real
            continue
        stages = [stage for stage in order if by_stage[stage][row] > MIN_SHARE * seconds]
        edges = iterations.starts[row] + np.cumsum([0, *(by_stage[s][row] for s in stages)])
        edges = np.minimum(edges, iterations.ends[row])
        yield [Turn(s, edges[i], edges[i + 1], summed=True) for i, s in enumerate(stages)]


def stage_intervals(budget: Budget) -> dict[str, Intervals]:
    """When the typical iterations were in each stage, where that is known."""
    found = defaultdict(list)
    for each in itertools.compress(turns(budget), budget.typical):
        for turn in each:
            if not turn.summed:
                found[turn.stage].append((turn.start, turn.end))
    return {stage: Intervals(*np.array(times).T) for stage, times in found.items()}


def _real_turns(budget: Budget) -> list[list[Turn]]:
    training = budget.training
    found: list[list[Turn]] = [[] for _ in range(len(training.iterations))]

    def opens_stage(path: CallPath) -> bool:
        kinds = [site.kind for site in path]
        training_here = records.OFFLOADED in kinds or records.CYCLE in kinds
        if not training_here or records.OVERLAP in kinds or not training.owns(path):
            return False
        return paths.stage_of(path) != paths.REST == paths.stage_of(path[:-1])

    for lane in training.process.lanes if not training.asynchronous else ():
        spans = lane.spans_of(lane.nodes(opens_stage))
        times = Intervals(spans["start"], spans["end"])
        rows = training.iterations.containing(times.starts)
        for row, node, start, end in zip(
            rows, spans["node"], times.starts, times.ends, strict=True
        ):
            if row >= 0:
                found[row].append(Turn(paths.stage_of(lane.paths[node]), start, end, summed=False))
    return [_merged(sorted(each, key=lambda turn: turn.start)) for each in found]


def _merged(sequence: list[Turn]) -> list[Turn]:
    merged: list[Turn] = []
    for turn in sequence:
        if merged and merged[-1].stage == turn.stage:
            merged[-1] = merged[-1]._replace(end=turn.end)
        elif not merged or turn.start >= merged[-1].end:
            merged.append(turn)
    return merged
