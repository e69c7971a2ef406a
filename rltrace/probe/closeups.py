"""`--calls` and `--torch`: another tracer looks inside a few spans of the steady state."""

import contextlib
import importlib
import re
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter_ns as clock
from typing import Any

from rltrace import phases, records
from rltrace.probe.job import STEADY_FILE, Job
from rltrace.probe.lane import Node, Untimed
from rltrace.probe.recorder import recorder

SPANS_PER_PHASE = 3
WARMUP_CALLS = 3
MAX_CALLS = 20_000  # in one span; the last ones are kept
LOOK_EVERY_SECONDS = 0.05
TORCH_PHASES = (
    phases.INFERENCE, phases.LEARN_FORWARD, phases.LEARN_LOSS, phases.LEARN_BACKWARD,
    phases.LEARN_OPTIMIZER,
)  # fmt: skip
OWN_THREAD = ""

Event = tuple[str, str, str, int, int, int]  # track, function, file, line, start, end
Tracer = Callable[[list[Event]], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def _python_calls(events: list[Event]) -> Iterator[None]:
    tracer = importlib.import_module("viztracer").VizTracer(
        tracer_entries=MAX_CALLS, verbose=0, register_global=False, file_info=False
    )
    tracer.start()
    try:
        yield
    finally:
        mark = clock()
        tracer.stop()
    calls = [e for e in tracer.load() if e["ph"] == "X" and e["tid"] == threading.get_native_id()]
    # The clock read above is in the trace, which ties viztracer's clock to ours.
    last_read = max(
        (e for e in calls if e["name"] == "time.perf_counter_ns"), key=lambda e: e["ts"]
    )
    offset = mark - round(1000 * (last_read["ts"] + last_read["dur"] / 2))
    for call in calls:
        place = re.fullmatch(r"(.*?) \((.*):(\d+)\)", call["name"])
        function, file, line = place.groups() if place else (call["name"], "", 0)
        start = offset + round(1000 * call["ts"])
        events.append(
            (OWN_THREAD, function, file, int(line), start, start + round(1000 * call["dur"]))
        )


@contextlib.contextmanager
def _torch_operators(events: list[Event]) -> Iterator[None]:
    import torch
    from torch.profiler import ProfilerActivity, profile, record_function

    anchor, on_gpu = "rltrace", torch.cuda.is_initialized()  # Asking for CUDA would start it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        profiler = profile(activities=[ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * on_gpu)
        profiler.start()
    try:
        yield
        for _ in range(2):  # The second is warm, so its middle is close to the clock read.
            with record_function(anchor):
                mark = clock()
    finally:
        profiler.stop()
    operators = list(profiler.events())
    on_host = [each for each in operators if each.device_type == torch.autograd.DeviceType.CPU]
    ours = [each for each in on_host if each.name == anchor][-1]
    offset = mark - round(500 * (ours.time_range.start + ours.time_range.end))
    for each in operators:
        if each.device_type != ours.device_type:
            track = f"GPU {each.device_index} kernels"
        else:
            track = OWN_THREAD if each.thread == ours.thread else f"torch thread {each.thread}"
        start, end = (
            offset + round(1000 * t) for t in (each.time_range.start, each.time_range.end)
        )
        if each.name != anchor:
            events.append((track, each.name, "", 0, start, end))


class _Schedule:
    """One close-up at a time in a process, and a few of each phase."""

    def __init__(self) -> None:
        self.taken: Counter[tuple[str, Tracer]] = Counter()
        self.lock = threading.Lock()
        self._steady, self._next_look, self._calls = False, 0.0, 0

    def is_steady(self) -> bool:
        self._calls += 1
        if not self._steady and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
            self._steady = Path(Job.current.raw, STEADY_FILE).exists()
            # A script without RLlib has no iterations to go by.
            self._steady |= "ray.rllib" not in sys.modules and self._calls > WARMUP_CALLS
        return self._steady


_schedule = _Schedule()


class _CloseUp(Untimed):
    """Stands in for a node, and starts a tracer around some of its spans."""

    def __init__(self, node: Node, tracers: list[Tracer]) -> None:
        self._node, self._tracers = node, tracers
        self._running: contextlib.ExitStack | None = None

    def enter(self) -> int:
        if self._tracers and _schedule.is_steady() and _schedule.lock.acquire(blocking=False):
            self._start()
        return self._node.enter()

    def exit(self, start: int) -> None:
        if not self._running:
            return self._node.exit(start)
        self._node.lane.keep_next()
        self._node.exit(start)
        return self._finish(start, clock())

    @property
    def timed(self) -> Node:
        return self._node

    def tag(self, value: int) -> None:
        self._node.tag(value)

    def raised(self, error: BaseException, start: int) -> Untimed:
        if self._running:
            self._finish(start, clock())
        return self._node.raised(error, start)

    def _start(self) -> None:
        self._began, self._events = clock(), list[Event]()
        self._running = contextlib.ExitStack()
        key = self._node.site.phase, self._tracers[0]
        _schedule.taken[key] += 1
        if _schedule.taken[key] >= SPANS_PER_PHASE:
            del self._tracers[0]
        if _schedule.taken[key] <= SPANS_PER_PHASE:
            self._attempt(self._running.enter_context, key[1](self._events))

    def _finish(self, start: int, end: int) -> None:
        running, self._running = self._running, None
        self._attempt(running.close if running else bool)
        names: dict[tuple[Any, ...], int] = {}
        inside = [
            (names.setdefault(event[:4], len(names)), event[4] - start, event[5] - event[4])
            for event in self._events
            if event[0] != OWN_THREAD or (start <= event[4] and event[5] <= end)
        ]
        lane = recorder().number_of(self._node.lane)
        recorder().note(
            closeup=lane,
            start=start,
            names=list(names),
            events=inside,
            distorted=(self._began, clock()),
        )
        _schedule.lock.release()

    def _attempt(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._tracers.clear()
            recorder().problem(
                f"a close-up of {self._node.site.phase} failed with {type(error).__name__}"
            )


def stand_in(node: Untimed) -> Untimed:
    """The node, or a stand-in if the job asks for close-ups of its phase."""
    if not isinstance(node, Node) or node.site.kind in (records.INSPECTED, records.TASK):
        return node
    job, phase = Job.current, node.site.phase
    tracers: list[Tracer] = [_python_calls] * (phase == job.calls)
    tracers += [_torch_operators] * (job.torch and phase in TORCH_PHASES)
    return _CloseUp(node, tracers) if tracers else node
