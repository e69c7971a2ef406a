"""What will not help, and the most that could."""

from dataclasses import dataclass

from rltrace import phases
from rltrace.analysis import paths, pipeline
from rltrace.analysis.breakdown import calls_of
from rltrace.analysis.budget import Budget
from rltrace.analysis.findings.evidence import without
from rltrace.analysis.prediction.model import Model
from rltrace.analysis.words import counted, duration, factor, percent
from rltrace.model.run import Run

LITTLE_GAIN = 1.5
GPU_CALL_SECONDS = 2e-4  # an assumption, not a measurement


@dataclass(frozen=True)
class Limits:
    more_runners: float  # the speed-up if sampling took no time
    faster_learner: float  # and if learning took none
    overlap: float | None  # from sampling while learning; None if they already overlap
    idle_core_seconds: float | None  # in an iteration
    remarks: list[str]


def limits_of(model: Model) -> Limits:
    budget = model.budget
    sampling, learning = (
        budget.in_stage(s) / budget.seconds for s in (paths.SAMPLING, paths.LEARNING)
    )
    overlap: float | None = without(min(sampling, learning))
    runners, learner = without(sampling), without(learning)
    busiest_other = max(
        (s for s in set(map(paths.stage_of, budget.mean)) if s != paths.SAMPLING),
        key=budget.in_stage,
        default=paths.REST,
    )
    why_runners = (
        f"{busiest_other} takes {percent(budget.in_stage(busiest_other) / budget.seconds)}"
    )
    why_learner = f"learning takes only {percent(learning)}"
    if budget.pipeline:
        overlap, pace = None, pipeline.limiting(budget.pipeline)
        sampled, useful = (
            each[budget.typical].sum() for each in (budget.training.env_steps, budget.useful_steps)
        )
        # Work on steps that were dropped is capacity to spare.
        used = min(useful / max(sampled, 1), 1) if pace.name == pipeline.LEARNER else 1
        needed = {s.name: s.busy * used for s in budget.pipeline if s is not pace}
        runners, learner = (
            without(1 - max(needed.values(), default=0)) if pace.name == name else 1.0
            for name in (pipeline.RUNNERS, pipeline.LEARNER)
        )
        why_runners = why_learner = f"the pace is set by the {pace.name}"

    remarks = []
    if runners < LITTLE_GAIN and not budget.training.settings.get("is_offline"):
        remarks.append(f"More runners can gain at most {factor(runners)}, as {why_runners}.")
    if learner < LITTLE_GAIN:
        remarks.append(
            f"A faster learner or GPU can gain at most {factor(learner)}, as {why_learner}."
        )
    remarks += _on_gpu_rollouts(model)
    idle = _idle_core_seconds(model.run, budget)
    if overlap and idle is not None and sampling and learning:
        remarks.append(
            "Sampling and learning take turns, and the cores' idle times add up to "
            f"{duration(idle)} an iteration; "
            f"overlapping them, as APPO does, can gain at most {factor(overlap)}."
        )
    return Limits(runners, learner, overlap, idle, remarks if budget.steps_per_second else [])


def _on_gpu_rollouts(model: Model) -> list[str]:
    """Only the layers would move to the GPU, and each call would add launches and two copies."""
    run, budget, layers = model.run, model.budget, model.inference_layers
    has_gpu = run.cluster.get("GPU") or any(node.gpus for node in run.nodes)
    calls = calls_of(budget, paths.SAMPLING, phases.INFERENCE)
    if not has_gpu or not layers.timings or not calls.calls:
        return []
    share = budget.spent(lambda path: paths.phase_of(path) == phases.INFERENCE) / budget.seconds
    rows = model.before.envs
    per_call = calls.seconds / calls.calls
    saved = min(layers.seconds(rows), per_call) - GPU_CALL_SECONDS
    gain = without(share * saved / per_call)
    facts = f"inference takes {percent(share)}, at {counted(rows, 'row')} a call"
    if gain < 1.1:
        return [f"Rollouts on a GPU would not pay: {facts}."]
    return [f"Rollouts on a GPU could gain up to {factor(gain)}: {facts}."]


def _idle_core_seconds(run: Run, budget: Budget) -> float | None:
    idle = [
        node.cores * budget.seconds - float(busy.mean())
        for node in run.nodes
        if (busy := run.busy_seconds(node, budget.intervals)) is not None
    ]
    return max(sum(idle), 0) if idle else None
