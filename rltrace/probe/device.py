"""GPU time of spans, from CUDA events that are read once the GPU has passed them.

Nothing here waits for the GPU, starts CUDA, or touches a stream while a graph is being captured.
"""

from time import perf_counter_ns as clock
from typing import Any, NamedTuple

from rltrace import phases, records
from rltrace.probe.lane import Lane, Node, Stopwatch
from rltrace.probe.recorder import ancestors, recorder

SPANS_PER_WINDOW = 150  # An event costs several microseconds to record, and again to read.
MEMORY_EVERY = 200_000_000  # nanoseconds
HOST_ONLY = (phases.ENV_STEP, phases.ENV_RESET, phases.GC, phases.WAIT)


class _Mark(NamedTuple):
    event: Any
    recorded_at: int


class _Timed(NamedTuple):
    node: int
    host_start: int
    start: _Mark
    end: _Mark


class DeviceTimer(Stopwatch):
    """For one thread and one device. `cuda` is torch.cuda."""

    def __init__(self, lane: Lane, cuda: Any, device: Any) -> None:
        self._lane, self._cuda, self.device = lane, cuda, device
        self.stages: set[str] = set()  # those whose model is on the device
        self._open: dict[Node, _Mark] = {}
        self._pending: list[_Timed] = []
        self._spans_left = SPANS_PER_WINDOW
        self._next_look: dict[Node, int] = {}
        self._peak = 0
        self._held: dict[str, int] = {}

    def _mark(self) -> _Mark | None:
        if self._cuda.is_current_stream_capturing():
            return None
        # The model's device, not the current one: an event there would create a context.
        event, stream = (
            self._cuda.Event(enable_timing=True),
            self._cuda.current_stream(self.device),
        )
        now = clock()
        event.record(stream)
        return _Mark(event, now)

    def _may_use_gpu(self, node: Node) -> bool:
        site = node.site
        stages = {each.site.phase for each in ancestors(node) if each.site.kind == records.STAGE}
        is_metrics = site.kind == records.INSPECTED and not site.detail
        return site.phase not in HOST_ONLY and not is_metrics and stages <= self.stages

    def started(self, node: Node) -> None:
        if self._spans_left > 0 and self._may_use_gpu(node) and (mark := self._mark()):
            self._spans_left -= 1
            self._open[node] = mark

    def ended(self, node: Node, start: int) -> None:
        if (first := self._open.pop(node, None)) and (last := self._mark()):
            self._pending.append(_Timed(node.index, start, first, last))

    def catch_up(self, node: Node) -> None:
        """Called at the end of each stage, and now and then."""
        if self._cuda.is_current_stream_capturing():
            return
        is_on_device = node.site.kind == records.STAGE and node.site.phase in self.stages
        if is_on_device and clock() >= self._next_look.get(node, 0):
            self._next_look[node] = clock() + MEMORY_EVERY
            self._note_memory(node.site.phase)
        if not self._lane.window or node.site.kind == records.STAGE:
            self._open.clear()
            self._spans_left = SPANS_PER_WINDOW
        marks = [mark for each in self._pending for mark in (each.start, each.end)]
        if marks and marks[-1].event.query() and all(mark.event.query() for mark in marks):
            self._read(marks)

    def _read(self, marks: list[_Mark]) -> None:
        elapsed = {mark: round(1e6 * marks[0].event.elapsed_time(mark.event)) for mark in marks}
        # The GPU passes no event before it is recorded, and an idle GPU passes it at once.
        zero = max(mark.recorded_at - since for mark, since in elapsed.items())
        for node, host_start, start, end in self._pending:
            self._lane.keep_for_free(
                records.DEVICE, node, zero + elapsed[start], zero + elapsed[end], host_start
            )
        self._pending.clear()

    def _note_memory(self, phase: str) -> None:
        """Resetting torch's peak would change what the user reads, so its rises are credited."""
        stats = (
            self._cuda.memory_stats_as_nested_dict(self.device)
            .get("allocated_bytes", {})
            .get("all")
        )
        if stats:
            held = stats["peak"] if stats["peak"] > self._peak else stats["current"]
            self._peak = stats["peak"]
            if held > 1.01 * self._held.get(phase, 0):
                self._held[phase] = held
                recorder().note(torch_peak=phase, bytes=held)

    def failed(self, error: Exception) -> None:
        recorder().problem(
            f"GPU time is partly unknown: CUDA events failed with {type(error).__name__}"
        )


def watch(stage: str, device: Any) -> dict[str, str]:
    """Time this thread's spans on the device, and say which it is."""
    import torch

    facts = {"device": str(device)}
    if device.type == "cuda" and torch.cuda.is_initialized():
        lane = recorder().lane()
        if not isinstance(lane.stopwatch, DeviceTimer):
            lane.stopwatch = DeviceTimer(lane, torch.cuda, device)
        if lane.stopwatch.device == device:  # A second device's time is left unknown.
            lane.stopwatch.stages.add(stage)
        # Indices differ between CUDA, NVML and each process; the UUID does not. From torch 2.5.
        facts["uuid"] = str(getattr(torch.cuda.get_device_properties(device), "uuid", ""))
    return facts
