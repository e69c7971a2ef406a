"""Everything that the report says, as plain data. summary.json is this, field for field."""

import difflib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rltrace import phases, records
from rltrace.analysis import estimates, paths, pipeline, samples, totals
from rltrace.analysis.breakdown import StageShare, breakdown, calls_of
from rltrace.analysis.budget import Budget
from rltrace.analysis.findings import findings_of, is_long_enough
from rltrace.analysis.findings.evidence import Finding
from rltrace.analysis.gpu import GpuUse, gpu_uses
from rltrace.analysis.limits import Limits, limits_of
from rltrace.analysis.nodes import NodeShare, Transfer, node_shares, transfers
from rltrace.analysis.prediction.model import Model
from rltrace.analysis.words import duration
from rltrace.model.run import Gpu, Intervals, Node, Process, Run


@dataclass(frozen=True)
class Unfinished:
    phase: str
    detail: str
    seconds: float  # until the process was last seen


@dataclass(frozen=True)
class ProcessSummary:
    name: str
    role: str
    node: str
    pid: int
    training: str | None
    sampled: bool  # whether `phases` comes from stack samples, and so has no calls
    seconds_sampled: float
    phases: dict[str, totals.Totals]
    details: dict[str, dict[str, totals.Totals]]
    unfinished: list[Unfinished]  # outermost first
    tracing_seconds: float  # an estimate of what rltrace cost it
    cpu_seconds: float | None
    peak_memory_bytes: float | None
    peak_gpu_memory_bytes: float | None  # as NVML sees it
    torch_peak_bytes: Mapping[str, float]  # of tensors on the GPU, by stage


@dataclass(frozen=True)
class Iteration:
    start: float
    seconds: float
    warmup: bool
    env_steps: int
    budget: dict[str, float]


@dataclass(frozen=True)
class StageLoad:
    name: str
    workers: int
    busy: float
    waiting: float


@dataclass(frozen=True)
class Pipeline:
    stages: list[StageLoad]
    limiting: str
    queue_depth: float | None  # batches ahead of each new one
    steps_dropped: float | None  # in an iteration


@dataclass(frozen=True)
class Typical:
    """The mean of the steady iterations."""

    iterations: int
    steady: bool  # False if there was only warm-up to describe
    seconds: float
    steps_per_second: float
    seconds_between: float  # in the script's own code or Tune's, and checkpoints
    stages: list[StageShare]
    inference_rows: float | None  # envs served by one call
    pipeline: Pipeline | None
    tracing_cost: float
    nodes: list[NodeShare]
    transfers: dict[str, Transfer]
    gpus: list[GpuUse]


@dataclass(frozen=True)
class TrainingSummary:
    algorithm: str
    trial: str | None
    label: str
    env_runners: int
    devices: dict[str, str]
    settings: Mapping[str, Any]
    startup_seconds: float | None  # from the launch, or from the end of the training before it
    iterations: list[Iteration]
    typical: Typical | None
    limits: Limits | None  # None if the run is too short for advice


@dataclass(frozen=True)
class GpuSummary:
    index: int
    name: str
    mean_utilisation: float | None
    peak_memory_bytes: float | None
    mean_watts: float | None


@dataclass(frozen=True)
class NodeSummary:
    name: str
    cores: float
    busy_cores: float | None  # while training; by the job alone if it has only part of the node
    peak_memory_bytes: float | None
    gpus: list[GpuSummary]
    no_gpu: str | None
    clock_uncertainty: float


@dataclass(frozen=True)
class Summary:
    format: int
    complete: bool
    live: bool
    sampled: bool
    exit_code: int | None
    stopped_early: bool
    program: tuple[str, ...]
    seconds: float
    processes: list[ProcessSummary]
    trainings: list[TrainingSummary]
    nodes: list[NodeSummary]
    findings: list[Finding]
    hot_lines: list[samples.HotLine]
    untraced_actors: tuple[str, ...]
    missing_hooks: tuple[str, ...]
    notes: list[str]  # what is missing from the recording, in words


def summarise(run: Run, budgets: list[Budget]) -> Summary:
    return Summary(
        format=records.FORMAT,
        complete=run.exit_code is not None and run.exit_code >= 0,
        live=run.live,
        sampled=run.attached,
        exit_code=run.exit_code,
        stopped_early=run.stopped_early,
        program=run.program,
        seconds=run.seconds,
        processes=[_process(run, process) for process in run.processes],
        trainings=[_training(run, budget) for budget in budgets],
        nodes=[_node(run, node, budgets) for node in run.nodes],
        findings=findings_of(run, budgets),
        hot_lines=samples.hot_lines(run, run.processes),
        untraced_actors=run.untraced_actors,
        missing_hooks=run.missing_hooks,
        notes=_notes(run),
    )


def _peak(owner: Process | Node | Gpu, counter: str) -> float | None:
    return float(owner.counters[counter].values.max()) if counter in owner.counters else None


def _process(run: Run, process: Process) -> ProcessSummary:
    unfinished = [
        Unfinished(site.phase, site.detail, float(span["end"] - span["start"]))
        for lane in process.lanes
        for span in lane.spans[lane.spans["open"]]
        if (site := lane.sites[span["node"]]).phase != phases.OTHER and site.kind != records.POLL
    ]
    theirs = [t.label for t in run.trainings if process in t.actors or process is t.process]
    return ProcessSummary(
        name=process.name,
        role=process.role,
        node=process.node,
        pid=process.pid,
        training=theirs[0] if len(theirs) == 1 else None,
        sampled=run.attached,
        seconds_sampled=samples.sampled_seconds(process),
        phases=samples.phase_totals(run, process) if run.attached else totals.whole_run(process),
        details=totals.by_detail(process),
        unfinished=unfinished,
        tracing_seconds=sum(float(estimates.cost_column(run, each)[-1]) for each in process.lanes),
        cpu_seconds=_peak(process, records.PROCESS_CPU),
        peak_memory_bytes=_peak(process, records.PROCESS_MEMORY),
        peak_gpu_memory_bytes=_peak(process, records.PROCESS_GPU_MEMORY),
        torch_peak_bytes=process.torch_peaks,
    )


def _training(run: Run, budget: Budget) -> TrainingSummary:
    training, intervals = budget.training, budget.training.iterations
    by_phase = budget.grouped(paths.phase_of)
    iterations = [
        Iteration(
            start=float(intervals.starts[row]),
            seconds=float(seconds),
            warmup=bool(budget.warmup[row]),
            env_steps=int(training.env_steps[row]),
            budget={
                p: float(part[row])
                for p, part in by_phase.items()
                if part[row] or p == phases.OTHER
            },
        )
        for row, seconds in enumerate(intervals.seconds)
    ]
    startup = None
    if iterations:
        first = iterations[0].start
        ends = (float(t.iterations.ends.max(initial=0)) for t in run.trainings)
        startup = first - max((end for end in ends if end <= first), default=0)
    trainers = training.trainers
    return TrainingSummary(
        algorithm=training.algorithm,
        trial=training.trial,
        label=training.label,
        env_runners=training.remote_runners,
        devices={stage: facts["device"] for p in trainers for stage, facts in p.models.items()},
        settings=training.settings,
        startup_seconds=startup,
        iterations=iterations,
        typical=_typical(run, budget) if iterations else None,
        limits=limits_of(Model(run, budget)) if is_long_enough(budget) else None,
    )


def _typical(run: Run, budget: Budget) -> Typical:
    intervals = budget.training.iterations
    gaps = (intervals.starts[1:] - intervals.ends[:-1])[budget.typical[1:]]
    calls = {
        phase: calls_of(budget, paths.SAMPLING, phase).calls
        for phase in (phases.INFERENCE, phases.ENV_STEP, phases.ENV_RESET)
    }
    inferences = calls.pop(phases.INFERENCE)
    most_rows = budget.training.settings.get("num_envs_per_env_runner") or 1
    return Typical(
        iterations=len(budget.intervals),
        steady=not budget.warmup.all(),
        seconds=budget.seconds,
        steps_per_second=budget.steps_per_second,
        seconds_between=float(gaps.mean()) if len(gaps) else 0.0,
        stages=breakdown(budget),
        inference_rows=min(sum(calls.values()) / inferences, most_rows) if inferences else None,
        pipeline=_pipeline(budget) if budget.pipeline else None,
        tracing_cost=estimates.tracing_cost(run, budget),
        nodes=node_shares(run, budget),
        transfers=transfers(budget),
        gpus=gpu_uses(run, budget),
    )


def _pipeline(budget: Budget) -> Pipeline:
    queued, depths = pipeline.gauge(budget.training, records.QUEUE_DEPTH, budget.intervals)
    added, dropped = pipeline.gauge(budget.training, records.STEPS_DROPPED, budget.intervals)
    return Pipeline(
        stages=[StageLoad(s.name, s.workers, s.busy, 1 - s.busy) for s in budget.pipeline],
        limiting=pipeline.limiting(budget.pipeline).name,
        queue_depth=float(depths.sum() / queued.sum()) if queued.any() else None,
        steps_dropped=float(dropped.mean()) if added.any() else None,
    )


def _node(run: Run, node: Node, budgets: list[Budget]) -> NodeSummary:
    trained = [budget.intervals for budget in budgets if len(budget.intervals)]
    start = min((each.starts[0] for each in trained), default=0)
    end = max((each.ends[-1] for each in trained), default=run.seconds)
    period = Intervals(np.array([start], float), np.array([end], float))

    def mean(gpu: Gpu, counter: str) -> float | None:
        values = gpu.counters[counter].within(period) if counter in gpu.counters else ()
        return float(np.mean(values)) if len(values) else None

    busy = run.busy_seconds(node, period)
    return NodeSummary(
        name=node.name,
        cores=node.cores,
        busy_cores=float(busy[0] / (end - start)) if busy is not None and end > start else None,
        peak_memory_bytes=_peak(node, records.NODE_MEMORY),
        gpus=[
            GpuSummary(gpu.index, gpu.name, mean(gpu, records.GPU_UTILISATION),
                       _peak(gpu, records.GPU_MEMORY), mean(gpu, records.GPU_POWER))
            for gpu in node.gpus
        ],
        no_gpu=node.no_gpu,
        clock_uncertainty=node.clock_uncertainty,
    )  # fmt: skip


def _notes(run: Run) -> list[str]:
    notes = list(run.problems)
    for name, count in Counter(run.untraced_actors).items():
        notes.append(
            f"{count} {name} actor{'s' * (count > 1)} not traced: never started, "
            "on a node out of reach, or given a worker_process_setup_hook of its own"
        )
    for node in run.nodes if not run.live else ():
        if not node.complete:
            last = max((series.times[-1] for series in node.counters.values()), default=0)
            notes.append(
                f"node {node.name} was lost; its last {duration(run.seconds - last)} are missing"
            )
    if run.debugged:
        notes.append("a debugger was attached, which distorts the timings; measure without it")
    if run.overridden and not run.trainings and not run.live:
        notes.append("--set changed nothing, as no algorithm was built")
    lanes = [lane for process in run.processes for lane in process.lanes]
    if run.calls_phase and not run.live and not any(lane.close_ups for lane in lanes):
        seen = {site.phase for lane in lanes for site in lane.sites} - {run.calls_phase}
        near = "".join(
            f"; did you mean {n}?"
            for n in difflib.get_close_matches(run.calls_phase, seen, 1, 0.75)
        )
        notes.append(f"--calls found no {run.calls_phase} span after the warm-up{near}")
    if run.missing_hooks:
        names = ", ".join(target.partition(":")[2] for target in run.missing_hooks)
        notes.append(f"absent in this version, so timed as part of the caller: {names}")
    return notes
