"""What one env step and one update cost in the recorded run, had they had a core to themselves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rltrace import phases, records
from rltrace.analysis import estimates, paths, totals
from rltrace.analysis.breakdown import calls_of
from rltrace.analysis.budget import Budget
from rltrace.analysis.critical_path import busy_column, ratio
from rltrace.model.run import CallPath, Floats, Intervals, Lane, Process

ENV, INFERENCE, OWN_CODE, PER_ENV, BATCHED, LOOP = range(6)

RAYS_THREADS = 0.2  # of a runner's CPU time, at most; more than that is the env's own threads

# RLlib's connector pieces that work on the whole batch at once. The others loop over episodes.
BATCHED_PIECES = ("GetActions", "NumpyToTensor", "TensorToNumpy", estimates.RLLIB_METRICS)


@dataclass(frozen=True)
class Layers:
    """The time of a model's layers alone, as the probe measured it at several batch sizes."""

    timings: Sequence[Sequence[float]]
    threads: int
    parameters: int
    observation_bytes: int

    def seconds(self, rows: float) -> float:
        if not self.timings:
            return 0.0
        sizes, seconds = np.array(self.timings).T
        seconds = np.maximum.accumulate(seconds)
        return float(np.interp(rows, sizes, seconds) * max(1, rows / sizes[-1]))


@dataclass(frozen=True)
class SamplingCosts:
    """Seconds per env step."""

    by_kind: Sequence[float]
    env_cpu: float  # that of threads and child processes included
    step_cpu_share: float  # of the time in the env's steps, without its resets
    other_cpu_share: float  # of the time outside the env
    unexplained_cpu: float  # spent on the node outside the job, perhaps by a simulator
    own_module: bool
    multi_agent: bool
    steps_per_episode: float

    @property
    def env(self) -> float:
        return self.by_kind[ENV]


def in_sample(path: CallPath) -> bool:
    return paths.passes_through(path, phases.SAMPLE) and not paths.whole_phase(path)


def in_env(path: CallPath) -> bool:
    return any(
        site.phase in (phases.ENV_STEP, phases.ENV_RESET)
        or (site.peer and site.detail in paths.ENV_PEERS)
        for site in path
    )


def _is_env_call(path: CallPath) -> bool:
    return in_env(path) and not in_env(path[:-1])


def _kind(path: CallPath) -> int:
    if in_env(path):
        return ENV
    if paths.passes_through(path, phases.INFERENCE):
        return INFERENCE
    if paths.passes_through(path, phases.CALLBACK):
        return PER_ENV
    return OWN_CODE if any(site.file for site in path) else LOOP


def speed_of(path: CallPath, faster: Mapping[str, float]) -> float:
    names = {paths.stage_of(path), paths.phase_of(path), *(site.phase for site in path)}
    return float(np.prod([factor for phase, factor in faster.items() if phase in names]))


def layers_of(budget: Budget, stage: str) -> Layers:
    noted = [p.models[stage] for p in budget.training.trainers if stage in p.models]
    facts: Mapping[str, Any] = noted[-1] if noted else {}  # An actor's, if one does the work.
    return Layers(
        facts.get("layers") or (), facts.get("torch_threads", 1), facts.get("parameters", 0),
        facts.get("observation_bytes", 0),
    )  # fmt: skip


def counted(processes: Iterable[Process], counter: str, intervals: Intervals) -> float:
    return float(sum(process.growth(counter, intervals).sum() for process in processes))


def samplers(budget: Budget) -> list[Process]:
    return budget.training.with_role(phases.ENV_RUNNER) or [budget.training.process]


def cpu_in(lane: Lane, wanted: Callable[[CallPath], object], intervals: Intervals) -> float:
    """The thread's CPU time in these spans, taking each block's work as uniform."""
    part = np.diff(lane.own[:, lane.nodes(wanted)].sum(axis=1), prepend=0)
    cpu = np.diff(lane.cpu, prepend=0) * ratio(part, np.diff(busy_column(lane), prepend=0))
    return float(lane.during(np.cumsum(np.minimum(cpu, part)), intervals).sum())


def _is_step_call(path: CallPath) -> bool:
    return _is_env_call(path) and path[-1].phase != phases.ENV_RESET


def _cpu_share(lanes: list[Lane], wanted: Callable[[CallPath], object]) -> float:
    """From windows, where each span's CPU time is taken."""
    cpu = wall = 0.0
    for lane in lanes:
        spans = lane.spans_of(lane.nodes(wanted))
        spans = spans[~np.isnan(spans["cpu"])]
        cpu += np.minimum(spans["cpu"], spans["end"] - spans["start"]).sum()
        wall += (spans["end"] - spans["start"]).sum()
    return cpu / wall if wall else 1.0


def sampling_costs(
    budget: Budget, node_cpu: float, faster: Mapping[str, float]
) -> SamplingCosts | None:
    training, intervals, processes = budget.training, budget.intervals, samplers(budget)
    lanes = [lane for process in processes for lane in process.lanes]

    def sampling(path: CallPath) -> bool:
        return in_sample(path) and training.owns(path)

    seconds, gains = _seconds_by_kind(lanes, sampling, intervals, faster)
    steps = calls_of(budget, paths.SAMPLING, phases.ENV_STEP).calls
    if not steps or not seconds.sum():
        return None

    cpu = max(sum(cpu_in(lane, sampling, intervals) for lane in lanes), 1e-9)
    env_cpu = min(cpu, _cpu_share(lanes, _is_env_call) * seconds[ENV])
    queued = min(counted(processes, records.PROCESS_RUN_QUEUE, intervals), seconds.sum() - cpu)
    seconds = _without_queueing(seconds, queued, env_cpu / cpu)
    other_cpu_share = min((cpu - env_cpu) / max(seconds[ENV + 1 :].sum(), 1e-9), 1)

    helper_cpu = counted(processes, records.HELPER_CPU, intervals)
    helper_queued = counted(processes, records.HELPER_RUN_QUEUE, intervals)
    if env_lanes := [lane for p in training.trainers if p.role == phases.ENV for lane in p.lanes]:
        seconds[ENV] = totals.during(env_lanes, intervals, _is_env_call).seconds
        gains[ENV] = 1 / faster.get(phases.ENV_STEP, 1)
        env_cpu, helper_cpu = sum(cpu_in(lane, in_env, intervals) for lane in env_lanes), 0
    seconds[ENV] = max(seconds[ENV] - helper_queued, min(seconds[ENV], env_cpu + helper_cpu), 0)
    if training.remote_runners:  # In the algorithm's process, other threads have other work.
        helper_cpu += _cpu_of_envs_threads(processes, intervals)

    in_steps, in_all = (
        _cpu_share(env_lanes or lanes, each) for each in (_is_step_call, _is_env_call)
    )
    step_cpu = env_cpu * in_steps / max(in_all, 1e-9) + helper_cpu
    step_cpu_share = min(step_cpu / max(seconds[ENV], 1e-12), 1)

    seconds *= gains
    batched = _batched_share(budget) * seconds[LOOP]
    seconds[BATCHED], seconds[LOOP] = batched, seconds[LOOP] - batched
    job_cpu = sum(each.cpu_seconds(intervals) for each in (training.process, *training.actors))
    return SamplingCosts(
        by_kind=(seconds / steps).tolist(),
        env_cpu=(env_cpu + helper_cpu) * gains[ENV] / steps,
        step_cpu_share=step_cpu_share,
        other_cpu_share=other_cpu_share,
        unexplained_cpu=max(node_cpu - job_cpu, 0) / steps,
        own_module=any(
            s.phase == phases.INFERENCE and s.file for lane in lanes for s in lane.sites
        ),
        multi_agent=bool(training.settings.get("is_multi_agent")),
        steps_per_episode=steps / max(calls_of(budget, paths.SAMPLING, phases.ENV_RESET).calls, 1),
    )


def _seconds_by_kind(
    lanes: list[Lane],
    wanted: Callable[[CallPath], object],
    intervals: Intervals,
    faster: Mapping[str, float],
) -> tuple[Floats, Floats]:
    """And the share of each that would be left, were those phases faster."""
    seconds, sped_up = np.zeros((2, LOOP + 1))
    for lane in lanes:
        own = lane.during(lane.own, intervals).sum(axis=0)
        for node in lane.nodes(wanted):
            seconds[_kind(lane.paths[node])] += own[node]
            sped_up[_kind(lane.paths[node])] += own[node] / speed_of(lane.paths[node], faster)
    return seconds, ratio(sped_up, seconds)


def _without_queueing(seconds: Floats, queued: float, envs_share_of_cpu: float) -> Floats:
    """The wait for a core falls on the env and on the rest in proportion to their CPU time."""
    env, rest = seconds[ENV], seconds[ENV + 1 :]
    left = max(1 - queued * (1 - envs_share_of_cpu) / max(rest.sum(), 1e-9), 0.01)
    return np.append(env - queued * envs_share_of_cpu, rest * left)


def _cpu_of_envs_threads(runners: list[Process], intervals: Intervals) -> float:
    recorded = sum(lane.during(lane.cpu, intervals).sum() for p in runners for lane in p.lanes)
    return max(counted(runners, records.PROCESS_CPU, intervals) - (1 + RAYS_THREADS) * recorded, 0)


def _batched_share(budget: Budget) -> float:
    """Of RLlib's own sampling code, the part that costs the same for any number of envs."""
    loop = budget.spent(lambda path: in_sample(path) and _kind(path) == LOOP)
    inside = estimates.inside_phases(budget)
    pieces = (inside.get((paths.SAMPLING, p), {}) for p in (phases.CONNECTOR, phases.EPISODE))
    batched = sum(each.get(name, 0) for each in pieces for name in BATCHED_PIECES)
    return min(batched / loop, 1) if loop else 0.0
