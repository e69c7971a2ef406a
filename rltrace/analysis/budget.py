"""Splits each iteration's wall time along its critical path."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from rltrace import phases, records
from rltrace.analysis import paths, pipeline
from rltrace.analysis.critical_path import Shares, activity, add, ratio, total
from rltrace.model.run import CallPath, Flags, Floats, Intervals, Lane, Run, Training
from rltrace.records import Site

Key = TypeVar("Key", bound=Hashable)

IDLE = (Site(phases.WAIT),)
UNEXPLAINED = (Site(phases.OTHER),)
EVALUATION = (Site(phases.EVALUATE),)


@dataclass(frozen=True, eq=False)
class Budget:
    training: Training
    shares: Shares  # sums to each iteration's length
    warmup: Flags
    pipeline: list[pipeline.Stage]  # empty unless the algorithm is asynchronous

    @cached_property
    def typical(self) -> Flags:
        """The steady iterations; in a run too short to have any, all."""
        return _typical(self.warmup)

    @cached_property
    def intervals(self) -> Intervals:
        return self.training.iterations[self.typical]

    @cached_property
    def seconds(self) -> float:
        """Of a typical iteration."""
        return float(self.intervals.seconds.mean())

    @cached_property
    def mean(self) -> dict[CallPath, float]:
        return {path: float(part[self.typical].mean()) for path, part in self.shares.items()}

    @cached_property
    def useful_steps(self) -> Floats:
        """In each iteration, the env steps that were learned from; dropped ones do not count."""
        training = self.training
        readings, trained = pipeline.gauge(training, records.STEPS_TRAINED, training.iterations)
        if not readings.any():
            return training.env_steps
        if training.settings.get("use_circular_buffer") is False:
            return trained
        repeats: int = training.settings.get("circular_buffer_iterations_per_batch") or 1
        return trained / repeats

    @property
    def log_paces(self) -> Floats:
        """The logarithm of the seconds per env step, in each typical iteration that had any."""
        steps = self.useful_steps[self.typical]
        return np.log(self.intervals.seconds[steps > 0] / steps[steps > 0])

    @property
    def has_learned(self) -> bool:
        return any(paths.stage_of(path) == paths.LEARNING for path in self.shares) or bool(
            self.pipeline
        )

    @property
    def steps_per_second(self) -> float:
        return float(self.useful_steps[self.typical].mean()) / self.seconds

    @property
    def lanes(self) -> list[Lane]:
        """Those that train: evaluation has its own runners."""
        return [lane for process in self.training.trainers for lane in process.lanes]

    def spent(self, wanted: Callable[[CallPath], object]) -> float:
        """Seconds of a typical iteration."""
        return sum(seconds for path, seconds in self.mean.items() if wanted(path))

    def in_stage(self, stage: str) -> float:
        return self.spent(lambda path: paths.stage_of(path) == stage)

    def grouped(self, key: Callable[[CallPath], Key]) -> dict[Key, Floats]:
        groups: dict[Key, Floats] = defaultdict(lambda: np.zeros(len(self.warmup)))
        for path, seconds in self.shares.items():
            groups[key(path)] += seconds
        return dict(groups)


def budget_of(run: Run, training: Training) -> Budget:
    iterations, warmup = training.iterations, _warmup(training)
    stages = []
    if training.asynchronous and len(iterations):
        stages = pipeline.stages(training, iterations[_typical(warmup)])
    if stages and (stage := pipeline.limiting(stages)).name != pipeline.ALGORITHM:
        shares, remainder = _of_stage(run, stage, iterations), IDLE
    else:
        shares, remainder = _of_algorithm(run, training), UNEXPLAINED
    # Blocks that straddle iterations, in a long run, leave the sum a little off either way.
    accounted = total(shares, len(iterations))
    scale = np.minimum(1, ratio(iterations.seconds, accounted))
    shares = {path: seconds * scale for path, seconds in shares.items() if seconds.any()}
    add(shares, [(remainder, np.maximum(iterations.seconds - accounted, 0))])
    return Budget(training, shares, warmup, stages)


def _typical(warmup: Flags) -> Flags:
    return warmup if warmup.all() else ~warmup


def _warmup(training: Training) -> Flags:
    """Iterations up to the first that learns; those that compile, start an actor or are traced."""

    def seen(phase: str) -> Flags:
        seconds = np.zeros(len(training.iterations))
        for _, lane in training.lanes():
            nodes = lane.nodes(lambda path: path[-1].phase == phase and training.owns(path))
            seconds += lane.during(lane.total[:, nodes].sum(axis=1), training.iterations)
        return seconds > 0.001 * training.iterations.seconds

    still_filling = len(training.iterations) * bool(seen(phases.REPLAY).any())
    first_to_learn = next(iter(np.flatnonzero(seen(phases.LEARN))), still_filling)
    warmup: Flags = np.arange(len(training.iterations)) <= first_to_learn
    starting = seen(phases.STARTUP) & ~warmup
    # If that is most iterations, it is the steady state.
    warmup |= starting if 2 * starting.sum() <= (~warmup).sum() else False
    for _, lane in training.lanes():
        for first, last in (close_up.distorted for close_up in lane.close_ups):
            warmup |= (training.iterations.starts < last) & (training.iterations.ends > first)
    return warmup


def _of_stage(run: Run, stage: pipeline.Stage, iterations: Intervals) -> Shares:
    shares: Shares = {}
    for process, lane in stage.lanes:
        found = activity(run, process, lane, iterations)
        add(shares, ((path, seconds / stage.workers) for path, seconds in found.items()))
    return shares


def _of_algorithm(run: Run, training: Training) -> Shares:
    count = len(training.iterations)
    shares: Shares = {}
    offloaded: Shares = {}
    overlap = np.zeros(count)
    for lane in training.process.lanes:
        for path, seconds in activity(run, training.process, lane, training.iterations).items():
            kinds = [site.kind if site.training in (0, training.number) else "" for site in path]
            if records.CYCLE in kinds and records.OVERLAP in kinds:
                overlap += seconds
            elif records.CYCLE in kinds:
                add(shares, [(path[kinds.index(records.CYCLE) :], seconds)])
            elif kinds[0] == records.OFFLOADED:
                add(offloaded, [(path, seconds)])
    # Evaluation in parallel costs only the time by which it outlasts the training beside it.
    outlasting = np.maximum(overlap - total(offloaded, count), 0)
    return add(shares, [*offloaded.items(), (EVALUATION, outlasting)])
