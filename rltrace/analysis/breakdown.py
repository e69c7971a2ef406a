"""A typical iteration as the report shows it: stages, their phases, and who was idle."""

from collections import defaultdict
from dataclasses import dataclass

from rltrace import phases, records
from rltrace.analysis import estimates, gpu, paths, totals
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath

IDLE_BELOW = 0.2


@dataclass(frozen=True)
class Part:
    """A policy, a connector piece or a callback within a phase."""

    name: str
    seconds: float
    estimated: bool


@dataclass(frozen=True)
class PhaseShare:
    phase: str
    seconds: float
    calls: float | None  # in an iteration, by all who work on it
    mean_seconds: float | None  # of one call, children included
    max_seconds: float | None
    parts: list[Part]
    gpu_seconds: float | None = None  # estimated, for one of those who work on it


@dataclass(frozen=True)
class StageShare:
    stage: str
    seconds: float
    idle: list[str]  # who had nothing to do meanwhile
    phases: list[PhaseShare]


def breakdown(budget: Budget) -> list[StageShare]:
    """Longest first, with what belongs to no stage last."""
    tree: dict[str, dict[str, dict[str, float]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(float))
    )
    for path, seconds in budget.mean.items():
        phase = paths.phase_of(path)
        details = (
            site.detail
            for site in reversed(path)
            if site.phase == phase and site.kind != records.TASK
        )
        tree[paths.stage_of(path)][phase][next(filter(None, details), "")] += seconds
    inside = estimates.inside_phases(budget)
    stages = []
    for stage, by_phase in tree.items():
        shares = [
            _phase_share(budget, stage, phase, details, inside.get((stage, phase), {}))
            for phase, details in by_phase.items()
        ]
        shares = sorted((s for s in shares if s.seconds), key=lambda share: -share.seconds)
        if seconds := sum(share.seconds for share in shares):
            stages.append(StageShare(stage, seconds, _idle_during(budget, stage, seconds), shares))
    return sorted(stages, key=lambda each: (each.stage == paths.REST, -each.seconds))


def calls_of(budget: Budget, stage: str, phase: str) -> totals.Totals:
    """Over all typical iterations."""

    def wanted(path: CallPath) -> bool:
        here = path[-1].phase == phase == paths.phase_of(path) and paths.stage_of(path) == stage
        return here and paths.is_outermost(path) and budget.training.owns(path)

    # An env process has no `sample` span around its steps.
    helpers = [lane for process in budget.training.with_role(phases.ENV) for lane in process.lanes]
    if helpers and stage == paths.SAMPLING and phase in (phases.ENV_STEP, phases.ENV_RESET):
        return totals.during(
            helpers,
            budget.intervals,
            lambda path: path[-1].phase == phase and paths.is_outermost(path),
        )
    return totals.during(budget.lanes, budget.intervals, wanted)


def _phase_share(
    budget: Budget, stage: str, phase: str, details: dict[str, float], inside: dict[str, float]
) -> PhaseShare:
    parts = [Part(name, seconds, False) for name, seconds in details.items() if name]
    parts += [Part(name, seconds, True) for name, seconds in inside.items()]
    seconds, calls = sum(details.values()), calls_of(budget, stage, phase)

    def is_this(path: CallPath) -> bool:
        return (paths.stage_of(path), path[-1].phase) == (stage, phase) and paths.is_outermost(path)

    timed = filter(None, (gpu.device_time(budget, [each], is_this) for each in gpu.on_gpu(budget)))
    on_gpu = max(timed, key=lambda each: each.device, default=None)
    if on_gpu and on_gpu.waiting:
        parts.append(Part("waiting for the GPU", min(on_gpu.waiting, seconds), True))
    parts.sort(key=lambda part: -part.seconds)
    gpu_seconds = on_gpu.device if on_gpu and phase in gpu.COMPUTE else None
    # For these, the budget holds only what is left of a call, so a time per call would mislead.
    is_remainder = phase in (phases.LEARN, phases.LEARN_BATCH, phases.WAIT, phases.OTHER) or (
        phase == phases.METRICS and calls.self_seconds < calls.seconds / 2  # It calls callbacks.
    )
    if not calls.calls or is_remainder:
        return PhaseShare(phase, seconds, None, None, None, parts, gpu_seconds)
    mean, per_iteration = calls.seconds / calls.calls, calls.calls / len(budget.intervals)
    return PhaseShare(
        phase, seconds, per_iteration, mean, max(mean, calls.max_seconds), parts, gpu_seconds
    )


def _idle_during(budget: Budget, stage: str, seconds: float) -> list[str]:
    """Those whose work all but fits into their own stage cannot have worked during this one."""
    training = budget.training
    if training.asynchronous or stage == paths.REST:
        return []
    runners, learners = training.remote_runners, training.settings.get("num_learners") or 0
    groups = (
        (paths.SAMPLING, phases.SAMPLE, runners, "runner"),
        (paths.LEARNING, phases.LEARN, learners, "learner"),
    )
    idle = []
    for own_stage, phase, count, noun in groups:
        if own_stage == stage or not runners + learners:
            continue
        work = stage_calls(budget, phase).seconds / len(budget.intervals) / max(count, 1)
        if work and work - budget.in_stage(own_stage) < IDLE_BELOW * seconds:
            idle.append(f"{count} {noun}s" if count > 1 else noun)
    return idle


def stage_calls(budget: Budget, phase: str) -> totals.Totals:
    """The `sample` or `learn` calls of all typical iterations, where they ran."""

    def wanted(path: CallPath) -> bool:
        is_stage = path[-1].phase == phase and path[-1].kind == records.STAGE
        return is_stage and not paths.whole_phase(path) and budget.training.owns(path)

    return totals.during(budget.lanes, budget.intervals, wanted)
