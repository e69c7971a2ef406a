"""The speed-up of a plan: each part of the measured iteration, scaled as the model says."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rltrace import phases, records
from rltrace.analysis import paths, pipeline, totals
from rltrace.analysis.budget import Budget
from rltrace.analysis.prediction import costs, learning, sampling
from rltrace.analysis.prediction.costs import SamplingCosts
from rltrace.analysis.prediction.layout import Layout, NotModelled, Plan, current_layout, plan
from rltrace.analysis.prediction.sampling import Luck
from rltrace.model.run import CallPath, Run

# What moving work into an actor adds, for bad, likely and good luck.
ROUND_TRIP_SECONDS = (7e-3, 3e-3, 5e-4)
CALL_SECONDS = (3e-3, 1.5e-3, 3e-4)  # for each runner in each round
EPISODE_SECONDS = (5e-4, 2e-4, 1e-4)
BYTES_PER_SECOND = (3e8, 1e9, 3e9)

MODEL_ERROR = 0.04  # of the logarithm of the speed-up, and again as a share of the whole
ASYNC_MODEL_ERROR = 0.15

# What a part of the iteration depends on.
SAMPLE, UPDATE, BATCH, RUNNER_SIDE, DRIVER_SIDE, ROUND, MIXED, FIXED = range(8)


@dataclass(frozen=True)
class Prediction:
    speedup: float
    low: float
    high: float
    set: dict[str, Any]
    changes_learning: bool
    doubts: list[str]  # why the range is as wide as it is


def _part_of(path: CallPath) -> int:
    stage = paths.stage_of(path)
    if costs.in_sample(path):
        return SAMPLE
    if stage == paths.LEARNING:
        return UPDATE if learning.is_per_update(path) else BATCH
    if stage in (paths.SAMPLING, paths.SYNC) and any(site.peer for site in path):
        # Unpacking happens in the algorithm's process, for one runner after another.
        return DRIVER_SIDE if path[-1].detail == "unpack" else RUNNER_SIDE
    if stage in (paths.SAMPLING, paths.SYNC, paths.REST) and any(
        s.kind == records.CALL for s in path
    ):
        return DRIVER_SIDE
    if stage == paths.SYNC or path[-1].detail == "add":
        return ROUND
    return MIXED if stage == paths.REST else FIXED


class Model:
    def __init__(self, run: Run, budget: Budget) -> None:
        self.run, self.budget, self.training = run, budget, budget.training
        self.before = current_layout(run, budget.training)
        self.steps = float(budget.training.env_steps[budget.typical].mean())
        self.inference_layers = costs.layers_of(budget, phases.SAMPLE)
        self.learning_layers = costs.layers_of(budget, phases.LEARN)

    @property
    def usable(self) -> bool:
        return not self.budget.warmup.all() and self.budget.steps_per_second > 0

    def predict(self, wishes: Mapping[str, Any]) -> Prediction:
        if not self.usable:
            raise NotModelled(
                "the run has no steady iteration with samples; record more iterations"
            )
        planned = plan(self.run, self.training, wishes)
        self._check(planned.layout)
        likely, *others = (
            self.speedup(planned, luck) for luck in (Luck.LIKELY, Luck.BAD, Luck.GOOD)
        )
        error = ASYNC_MODEL_ERROR if self.training.asynchronous else MODEL_ERROR
        margin = math.hypot(error * (1 + abs(math.log(likely))), self._noise)
        low, high = (
            likely
            * math.exp(sign * math.hypot(math.log(extreme(likely, *others) / likely), margin))
            for sign, extreme in ((-1, min), (1, max))
        )
        return Prediction(
            likely, low, high, planned.settings, planned.changes_learning, self._doubts(planned)
        )

    def speedup(self, planned: Plan, luck: Luck = Luck.LIKELY) -> float:
        seconds = self._pipelined if self.training.asynchronous else self._in_turns
        return seconds(self.before, luck) / seconds(planned.layout, luck)

    def _check(self, layout: Layout) -> None:
        seen = {
            site.phase
            for lane in self.budget.lanes
            for site in lane.sites
            if site.kind != records.GAUGE
        }
        seen |= {
            name(path) for path in self.budget.mean for name in (paths.phase_of, paths.stage_of)
        }
        seen -= {""}
        for phase in layout.faster.keys() - seen:
            near = difflib.get_close_matches(phase, seen, 1, 0)[0]
            raise NotModelled(f"this run has no phase {phase}; did you mean {near}?")
        before = self.before
        if self.training.asynchronous and layout.runners and not before.runners:
            raise NotModelled("this run had no runners to go by; try `rltrace run --set`")
        if (layout.runners, layout.envs, layout.mode) != (
            before.runners,
            before.envs,
            before.mode,
        ) and not self.sampling:
            raise NotModelled(
                "no env steps were timed, so this is not modelled; try `rltrace run --set`"
            )

    @cached_property
    def _noise(self) -> float:
        """Twice the standard error of a comparison between two runs like this one."""
        logs = self.budget.log_paces
        return float(2 * logs.std(ddof=1) * math.sqrt(2 / len(logs))) if len(logs) > 1 else 0.1

    @cached_property
    def node_cpu(self) -> float:
        """This training's share of the CPU time used in its typical iterations."""
        found = (self.run.busy_seconds(node, self.budget.intervals) for node in self.run.nodes)
        used = sum(each.sum() for each in found if each is not None)
        return float(used) / self.run.rivals(self.training)

    @cached_property
    def sampling(self) -> SamplingCosts | None:
        return costs.sampling_costs(self.budget, self.node_cpu, {})

    @cached_property
    def _parts(self) -> list[float]:
        return self._parts_with({})

    def _parts_with(self, faster: Mapping[str, float]) -> list[float]:
        parts = [0.0] * (FIXED + 1)
        for path, seconds in self.budget.mean.items():
            part = _part_of(path)
            parts[part] += seconds / (
                1 if part == SAMPLE and self.sampling else costs.speed_of(path, faster)
            )
        return parts

    @cached_property
    def _update(self) -> learning.UpdateCosts | None:
        budget, count = self.budget, learning.update_count(self.budget) * len(self.budget.intervals)
        count *= max(self.before.learners, 1)

        def updating(path: CallPath) -> bool:
            return (
                paths.stage_of(path) == paths.LEARNING
                and learning.is_per_update(path)
                and self.training.owns(path)
            )

        seconds = totals.during(budget.lanes, budget.intervals, updating).self_seconds
        own = totals.during(
            budget.lanes, budget.intervals, lambda p: updating(p) and p[-1].file
        ).self_seconds
        cpu = sum(costs.cpu_in(lane, updating, budget.intervals) for lane in budget.lanes)
        return (
            learning.UpdateCosts(seconds / count, own / seconds, cpu / seconds)
            if count and seconds
            else None
        )

    def _sampling_ratio(self, layout: Layout, luck: Luck, others_cores: float = 0) -> float:
        """Of the time per env step, after to before."""
        if not self.sampling:
            return 1
        after = (
            costs.sampling_costs(self.budget, self.node_cpu, layout.faster)
            if layout.faster
            else None
        )
        seconds, seconds_before = (
            sampling.step_seconds(
                measured, self.inference_layers, self.before,
                replace(each, cores=max(each.cores - others_cores, 0.25)), luck,
            )
            for measured, each in ((after or self.sampling, layout), (self.sampling, self.before))
        )  # fmt: skip
        return seconds / seconds_before

    def _update_ratio(self, layout: Layout, luck: Luck) -> float:
        ratio = learning.updates_ratio(self.before, layout)
        if not self._update:
            return ratio
        after, before = (
            learning.update_seconds(self._update, self.learning_layers, self.before, each, luck)
            for each in (layout, self.before)
        )
        return ratio * after / before

    def _in_turns(self, layout: Layout, luck: Luck) -> float:
        """The seconds that a synchronous algorithm takes for one recorded iteration's steps."""
        before = self.before
        parts = self._parts_with(layout.faster) if layout.faster else self._parts
        rounds = before.round_steps / layout.round_steps
        scale = [1.0] * len(parts)
        scale[SAMPLE] = self._sampling_ratio(layout, luck)
        scale[UPDATE] = self._update_ratio(layout, luck)
        scale[BATCH] = min(max(before.learners, 1), before.cores) / min(
            max(layout.learners, 1), layout.cores
        )
        scale[ROUND], scale[MIXED] = rounds, (1 + rounds) / 2
        if before.runners:
            scale[RUNNER_SIDE] = rounds * bool(layout.runners)
            scale[DRIVER_SIDE] = (
                (1 + rounds * layout.runners / before.runners) / 2 * bool(layout.runners)
            )
        seconds = float(np.dot(parts, scale))

        round_count = self.steps / layout.round_steps
        moving = self.inference_layers.observation_bytes / BYTES_PER_SECOND[luck]
        moving += EPISODE_SECONDS[luck] / self.sampling.steps_per_episode if self.sampling else 0
        for now, then in ((before.runners, layout.runners), (before.learners, layout.learners)):
            if then and not now:
                seconds += round_count * (ROUND_TRIP_SECONDS[luck] + then * CALL_SECONDS[luck])
                seconds += self.steps * moving
        return seconds

    def _pipelined(self, layout: Layout, luck: Luck) -> float:
        """The seconds per env step of an asynchronous algorithm's slowest stage."""
        budget, before = self.budget, self.before
        useful = float(budget.useful_steps[budget.typical].mean())
        others = [
            p for p in (self.training.process, *self.training.actors) if p.role != phases.ENV_RUNNER
        ]
        others_cores = (
            costs.counted(others, records.PROCESS_CPU, budget.intervals)
            / budget.intervals.seconds.sum()
        )
        times = []
        for stage in budget.pipeline:
            seconds = (
                stage.busy
                * budget.seconds
                / (useful if stage.name == pipeline.LEARNER else max(self.steps, 1))
            )
            if stage.name == pipeline.RUNNERS:
                seconds *= self._sampling_ratio(layout, luck, others_cores)
            else:
                seconds *= self._stage_gain(stage, layout.faster)
                seconds *= self._update_ratio(layout, luck) if stage.name == pipeline.LEARNER else 1
                seconds *= (
                    max(before.learners, 1) / max(layout.learners, 1)
                    if stage.name == pipeline.LEARNER_INPUT
                    else 1
                )
            times.append(seconds)
        return max(times)

    def _stage_gain(self, stage: pipeline.Stage, faster: Mapping[str, float]) -> float:
        before = after = 0.0
        for _, lane in stage.lanes if faster else ():
            own = lane.during(lane.own, self.budget.intervals).sum(axis=0)
            for node in lane.nodes(lambda path: not paths.is_idle(path)):
                before += own[node]
                after += own[node] / costs.speed_of(lane.paths[node], faster)
        return after / before if before else 1

    def _doubts(self, planned: Plan) -> list[str]:
        before, layout, measured = self.before, planned.layout, self.sampling
        whole = sum(measured.by_kind) if measured else 0
        more_envs, more_runners = layout.envs != before.envs, layout.samplers > before.samplers
        doubts = {
            "the stages of an asynchronous algorithm compete for cores": self.training.asynchronous,
            "one run cannot tell how much of your own module's or connector's cost is per env":
                measured and more_envs and measured.by_kind[costs.OWN_CODE]
                + measured.by_kind[costs.INFERENCE] * measured.own_module > 0.2 * whole,
            "the CPU use outside the job may be a simulator that the env waits for":
                measured and more_runners and measured.env - measured.env_cpu > 0.2 * whole
                and measured.unexplained_cpu > 0.2 * whole,
            "the layers' cost per row is measured only on a CPU":
                (more_envs and not self.inference_layers.timings)
                or (layout.minibatch != before.minibatch and not self.learning_layers.timings),
            "this run did not have to move its data between processes":
                (layout.runners and not before.runners)
                or (layout.learners and not before.learners),
            "the other machine's cores are taken to be as fast as these":
                layout.cores != before.cores,
            "the iterations of this run vary a lot": self._noise > 0.1,
        }  # fmt: skip
        return [doubt for doubt, applies in doubts.items() if applies]
