"""What the GPU did in a typical iteration, from CUDA events in windows and exact call counts."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from rltrace import phases, records
from rltrace.analysis import overview, paths
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath, Gpu, Lane, Process, Run

CAUGHT_UP = 50e-6  # The GPU is no further behind than a launch takes.
COPIES = ("NumpyToTensor", "TensorToNumpy", "to device")
COMPUTE = (
    phases.INFERENCE, phases.LEARN_FORWARD, phases.LEARN_LOSS, phases.LEARN_BACKWARD,
    phases.LEARN_OPTIMIZER,
)  # fmt: skip
THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20 | 0x40: "heat",
    0x80: "power brake",
}


@dataclass
class DeviceTime:
    """Estimates, in seconds of a typical iteration."""

    device: float = 0.0  # from the GPU's reaching the span's first work to its finishing the last
    host: float = 0.0
    waiting: float = 0.0  # by the host, for work that earlier spans had queued
    starved: float = 0.0  # of `device`: in spans where the GPU only kept pace with the launches

    def __iadd__(self, other: "DeviceTime") -> "DeviceTime":
        for each in fields(self):
            setattr(self, each.name, getattr(self, each.name) + getattr(other, each.name))
        return self


@dataclass(frozen=True)
class GpuUse:
    name: str
    processes: list[str]
    busy: float | None  # an upper bound, as gaps inside a span count; None without CUDA events
    busy_during: dict[str, float]  # by stage
    idle_mostly_in: tuple[str, float] | None  # a stage, and its share of the idle time
    utilisation_during: dict[str, float]  # by stage, as NVML reports it, from 0 to 100
    foreign_memory_bytes: float | None  # held by other programs
    throttled_by: list[str]


def is_copy(path: CallPath) -> bool:
    return path[-1].detail in COPIES


def is_compute(path: CallPath) -> bool:
    return path[-1].phase in COMPUTE and not paths.passes_through(path[:-1], *COMPUTE)


def device_time(
    budget: Budget, processes: list[Process], wanted: Callable[[CallPath], object]
) -> DeviceTime | None:
    """The sum over the nodes that pass the test; None if none was timed on a GPU."""
    found = [
        _of_node(budget, lane, node)
        for process in processes for lane in process.lanes
        for node in np.unique(lane.device_spans["node"]).tolist()
        if budget.training.owns(lane.paths[node]) and wanted(lane.paths[node])
    ]  # fmt: skip
    total = DeviceTime()
    for each in found:
        total += each
    return total if found else None


def _of_node(budget: Budget, lane: Lane, node: int) -> DeviceTime:
    spans = lane.device_spans[lane.device_spans["node"] == node]
    is_typical = budget.intervals.containing(spans["host_start"]) >= 0
    spans = spans[is_typical] if is_typical.any() else spans
    # One of RLlib's pieces is counted only in windows, but runs once in each call of its pipeline.
    counted = node if lane.exact[node] else lane.parents[node]
    calls = lane.during(lane.calls[:, counted], budget.intervals).mean()
    host, device = spans["host_end"] - spans["host_start"], spans["end"] - spans["start"]
    backlog, drained = (
        spans["start"] - spans["host_start"],
        spans["end"] - spans["host_end"] < CAUGHT_UP,
    )
    # A short backlog may just have run out while the host did other things.
    waited = drained & (backlog > np.maximum(CAUGHT_UP, host / 2))
    starved = drained & (backlog < CAUGHT_UP)
    parts = (device, host, np.minimum(backlog, host) * waited, device * starved)
    return DeviceTime(*(float(part.mean() * calls) for part in parts))


def on_gpu(budget: Budget) -> list[Process]:
    return [process for process in budget.training.trainers if _devices(process)]


def _devices(process: Process) -> set[str]:
    """UUIDs without their prefix; for a torch too old to tell, the device's name."""
    facts = [each for each in process.models.values() if each["device"].startswith("cuda")]
    return {each.get("uuid", "").removeprefix("GPU-") or each["device"] for each in facts}


def gpu_uses(run: Run, budget: Budget) -> list[GpuUse]:
    users = defaultdict(list)
    for process in on_gpu(budget):
        for device in _devices(process):
            users[process.node, device].append(process)
    known = {
        (node.name, gpu.uuid.removeprefix("GPU-")): gpu for node in run.nodes for gpu in node.gpus
    }
    uses = []
    for (node, device), processes in users.items():
        gpu = known.get((node, device))
        name = f"GPU {gpu.index}" if gpu else f"the GPU of {processes[0].name}"
        uses.append(_use(budget, name + f" on {node}" * (len(run.nodes) > 1), processes, gpu))
    return uses


def _use(budget: Budget, name: str, processes: list[Process], gpu: Gpu | None) -> GpuUse:
    def working(stage: str | None) -> float | None:
        def wanted(path: CallPath) -> bool:
            return (is_compute(path) or is_copy(path)) and stage in (None, paths.stage_of(path))

        found = device_time(budget, processes, wanted)
        return found.device if found else None

    busy = working(None)
    lengths = {stage: budget.in_stage(stage) for stage in set(map(paths.stage_of, budget.mean))}
    lengths = (
        {}
        if busy is None or budget.training.asynchronous
        else {s: n for s, n in lengths.items() if n}
    )
    during = {stage: min((working(stage) or 0) / seconds, 1) for stage, seconds in lengths.items()}
    idle = {stage: lengths[stage] * (1 - share) for stage, share in during.items()}
    idlest = max(idle, key=idle.__getitem__) if sum(idle.values()) else None

    counters = gpu.counters if gpu else {}
    utilisation, foreign, throttle = (
        counters.get(c)
        for c in (records.GPU_UTILISATION, records.GPU_FOREIGN_MEMORY, records.GPU_THROTTLE)
    )
    periods = overview.stage_intervals(budget) | {phases.ITERATION: budget.intervals}
    readings = (
        {stage: utilisation.within(times) for stage, times in periods.items()}
        if utilisation
        else {}
    )
    masks = throttle.within(budget.intervals).astype(int) if throttle else np.zeros(0, int)
    held = foreign.within(budget.intervals) if foreign else ()
    return GpuUse(
        name=name,
        processes=[process.name for process in processes],
        busy=None if busy is None else min(busy / budget.seconds, 1),
        busy_during=during,
        idle_mostly_in=(idlest, idle[idlest] / sum(idle.values())) if idlest else None,
        utilisation_during={
            stage: float(each.mean()) for stage, each in readings.items() if len(each)
        },
        foreign_memory_bytes=float(np.median(held)) if len(held) else None,
        throttled_by=[
            why
            for bits, why in THROTTLE_REASONS.items()
            if len(masks) and np.mean(masks & bits > 0) > 0.2
        ],
    )


def idleness(use: GpuUse) -> str:
    if use.busy is None:
        return f"{use.name} is used, but for how long is unknown"
    text = f"{use.name} is idle for at least {1 - use.busy:.0%} of each iteration"
    if not use.idle_mostly_in:
        return text
    stage, share = use.idle_mostly_in
    amount = "nearly all" if share >= 0.85 else "most" if share >= 0.5 else "much"
    return f"{text}, {amount} of it during {stage}"
