"""What the GPU did in a typical iteration, from CUDA events in windows and exact call counts."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from rltrace import phases, records
from rltrace.analysis import overview, paths
from rltrace.analysis.budget import Budget
from rltrace.model.run import CallPath, Floats, Gpu, Intervals, Lane, Process, Run

CAUGHT_UP = 50e-6  # The GPU is no further behind than a launch takes.
OTHERS_UTILISATION = 25  # points above what this training's own work explains
QUIET_SHARE = 0.15  # of an iteration; NVML cannot resolve a shorter stage
THROTTLED_SHARE = 0.2  # of the readings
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
    backlogged: float  # summed over the processes, so above 1 where they queue for it
    busy_during: dict[str, float]  # by stage
    idle_mostly_in: tuple[str, float] | None  # a stage, and its share of the idle time
    utilisation_during: dict[str, float]  # by stage, as NVML reports it, from 0 to 100
    foreign_memory_bytes: float | None  # held by other programs
    neighbours: list[str]  # processes of this run, but not of this training, that are on it too
    others_utilisation: float | None  # None unless it has other users, and they compute
    tensor_bytes: dict[str, float]  # by stage; a lower bound of their peak
    throttled_by: list[str]


def is_copy(path: CallPath) -> bool:
    return path[-1].detail in COPIES


def is_compute(path: CallPath) -> bool:
    return path[-1].phase in COMPUTE and not paths.passes_through(path[:-1], *COMPUTE)


def during(stage: str, test: Callable[[CallPath], object]) -> Callable[[CallPath], object]:
    return lambda path: paths.stage_of(path) == stage and test(path)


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


def _devices(process: Process) -> dict[str, str]:
    """By stage: UUIDs without their prefix; for a torch too old to tell, the device's name."""
    return {
        paths.STAGE_OF_PHASE.get(phase, phase): str(each.get("uuid", "")).removeprefix("GPU-")
        or each["device"]
        for phase, each in process.models.items()
        if each["device"].startswith("cuda")
    }


def _neighbours(run: Run, budget: Budget, node: str, device: str) -> list[str]:
    first, last = budget.intervals.starts[0], budget.intervals.ends[-1]
    return [
        process.name
        for process in run.processes
        if process.node == node
        and device in _devices(process).values()
        and process not in budget.training.trainers
        and any(lane.edges[0] < last and first < lane.edges[-1] for lane in process.lanes)
    ]


def gpu_uses(run: Run, budget: Budget) -> list[GpuUse]:
    users = defaultdict(list)
    for process in on_gpu(budget):
        for device in dict.fromkeys(_devices(process).values()):
            users[process.node, device].append(process)
    known = {
        (node.name, gpu.uuid.removeprefix("GPU-")): gpu for node in run.nodes for gpu in node.gpus
    }
    uses = []
    for (node, device), processes in users.items():
        gpu = known.get((node, device))
        name = f"GPU {gpu.index}" if gpu else f"the GPU of {processes[0].name}"
        name += f" on {node}" * (len(run.nodes) > 1)
        neighbours = _neighbours(run, budget, node, device)
        uses.append(_use(budget, name, device, processes, neighbours, gpu))
    return uses


def _work(budget: Budget, device: str, processes: list[Process]) -> dict[str, DeviceTime]:
    """By stage. A process can have its two models on two devices."""
    work: dict[str, DeviceTime] = defaultdict(DeviceTime)
    for process in processes:
        stages = {paths.stage_of(path) for lane in process.lanes for path in lane.paths if path}
        for stage in stages - {each for each, on in _devices(process).items() if on != device}:
            is_work = during(stage, lambda path: is_compute(path) or is_copy(path))
            if found := device_time(budget, [process], is_work):
                work[stage] += found
    return work


def _use(
    budget: Budget,
    name: str,
    device: str,
    processes: list[Process],
    neighbours: list[str],
    gpu: Gpu | None,
) -> GpuUse:
    work = _work(budget, device, processes)
    busy = min(sum(each.device for each in work.values()) / budget.seconds, 1) if work else None
    backlogged = sum(each.device - each.starved for each in work.values()) / budget.seconds
    lengths = {} if busy is None else _stage_lengths(budget)
    shares = {stage: min(work[stage].device / seconds, 1) for stage, seconds in lengths.items()}
    idle = {stage: lengths[stage] * (1 - share) for stage, share in shares.items()}
    idlest = max(idle, key=idle.__getitem__) if sum(idle.values()) else None

    utilised = _utilisation_by_stage(budget, gpu)
    held = _readings(gpu, records.GPU_FOREIGN_MEMORY, budget.intervals)
    foreign_bytes = float(np.median(held)) if len(held) else None
    # In stages that give the GPU no work, any utilisation is someone else's.
    quiet = [s for s in shares if shares[s] < 0.01 and lengths[s] > QUIET_SHARE * budget.seconds]
    unexplained = max(
        (utilised.get(stage, 0) for stage in quiet),
        default=utilised.get(phases.ITERATION, 0) - 100 * (busy or 0),
    )
    is_shared = (foreign_bytes or neighbours) and unexplained >= OTHERS_UTILISATION
    return GpuUse(
        name=name,
        processes=[process.name for process in processes],
        busy=busy,
        backlogged=backlogged,
        busy_during=shares,
        idle_mostly_in=(idlest, idle[idlest] / sum(idle.values())) if idlest else None,
        utilisation_during=utilised,
        foreign_memory_bytes=foreign_bytes,
        neighbours=neighbours,
        others_utilisation=unexplained if is_shared else None,
        tensor_bytes=_tensor_bytes(device, processes),
        throttled_by=_throttle_reasons(budget, gpu),
    )


def _stage_lengths(budget: Budget) -> dict[str, float]:
    """Empty for an asynchronous algorithm, whose stages overlap."""
    stages = () if budget.training.asynchronous else set(map(paths.stage_of, budget.mean))
    return {stage: seconds for stage in stages if (seconds := budget.in_stage(stage))}


def _readings(gpu: Gpu | None, counter: str, intervals: Intervals) -> Floats:
    series = gpu.counters.get(counter) if gpu else None
    return series.within(intervals) if series else np.zeros(0)


def _utilisation_by_stage(budget: Budget, gpu: Gpu | None) -> dict[str, float]:
    periods = overview.stage_intervals(budget) | {phases.ITERATION: budget.intervals}
    return {
        stage: float(readings.mean())
        for stage, times in periods.items()
        if len(readings := _readings(gpu, records.GPU_UTILISATION, times))
    }


def _throttle_reasons(budget: Budget, gpu: Gpu | None) -> list[str]:
    masks = _readings(gpu, records.GPU_THROTTLE, budget.intervals).astype(int)
    return [
        why
        for bits, why in THROTTLE_REASONS.items()
        if len(masks) and np.mean(masks & bits > 0) > THROTTLED_SHARE
    ]


def _tensor_bytes(device: str, processes: list[Process]) -> dict[str, float]:
    held: dict[str, float] = defaultdict(float)
    for process in processes:
        for phase, peak in process.torch_peaks.items():
            stage = paths.STAGE_OF_PHASE.get(phase, phase)
            if _devices(process).get(stage) == device:
                held[stage] += peak
    return dict(held)


def idleness(use: GpuUse) -> str:
    if use.busy is None:
        return f"{use.name} is used, but for how long is unknown"
    if use.others_utilisation:
        return f"{use.name} is shared, and this training uses it for at most {use.busy:.0%}"
    text = f"{use.name} is idle for at least {1 - use.busy:.0%} of each iteration"
    if not use.idle_mostly_in:
        return text
    stage, share = use.idle_mostly_in
    amount = "nearly all" if share >= 0.85 else "most" if share >= 0.5 else "much"
    return f"{text}, {amount} of it during {stage}"
