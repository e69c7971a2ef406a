"""A recorded run."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rltrace import phases, records
from rltrace.records import Frame, Site

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
CallPath = tuple[Site, ...]  # outermost first

OWN_CPU = (records.PROCESS_CPU, records.HELPER_CPU)

SPAN_COLUMNS = np.dtype(
    [("node", "i8"), ("start", "f8"), ("end", "f8"), ("tag", "i8"), ("cpu", "f8"), ("open", "?")]
)


DEVICE_COLUMNS = np.dtype(
    [("node", "i8"), ("start", "f8"), ("end", "f8"), ("host_start", "f8"), ("host_end", "f8")]
)


@dataclass(frozen=True)
class Intervals:
    starts: Floats
    ends: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Any) -> "Intervals":
        return Intervals(self.starts[chosen], self.ends[chosen])

    @cached_property
    def seconds(self) -> Floats:
        return self.ends - self.starts

    def containing(self, times: Floats) -> NDArray[np.intp]:
        """For each time, the interval that holds it, or -1. The intervals must be in order."""
        index = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(times <= np.append(self.ends, -np.inf)[index], index, -1)


@dataclass(frozen=True, eq=False)
class SampledThread:
    """py-spy's samples, as stretches of time in which the stack did not change."""

    thread: str
    stacks: tuple[tuple[Frame, ...], ...]  # the distinct ones, each outermost first
    which: NDArray[np.intp]  # for each stretch
    stretches: Intervals
    period: float


@dataclass(frozen=True, eq=False)
class CloseUp:
    """Every Python call or torch operator inside one span."""

    tracks: tuple[str, ...]  # for each frame; empty for the span's own thread
    frames: tuple[Frame, ...]
    which: NDArray[np.int64]  # for each call
    times: Intervals
    distorted: tuple[float, float]  # from the tracer's start to the end of its processing


@dataclass(frozen=True, eq=False)
class Lane:
    """One thread: a call tree, and its running totals at the edge of each block.

    Tables have a row for each edge and a column for each node. Node 0 is the root.
    """

    thread: str
    sites: tuple[Site, ...]
    parents: tuple[int, ...]  # the nearest caller that is timed on every call
    edges: Floats
    calls: Floats
    total: Floats  # children included
    worst: Floats  # within the block that ends at the edge
    cpu: Floats  # the thread's CPU time
    cost: Floats  # rltrace's own bookkeeping
    inspected: Flags  # whether the block that ends at the edge was a window of detail
    spans: NDArray[np.void]  # SPAN_COLUMNS, by start, callers first; cpu is NaN where unknown
    device_spans: NDArray[np.void]  # DEVICE_COLUMNS: when the GPU worked on some of those
    close_ups: tuple[CloseUp, ...] = ()

    @cached_property
    def paths(self) -> tuple[CallPath, ...]:
        paths: list[CallPath] = [()]
        for site, parent in zip(self.sites[1:], self.parents[1:], strict=True):
            paths.append((*paths[parent], site))
        return tuple(paths)

    @cached_property
    def exact(self) -> Flags:
        """The nodes whose totals cover every call."""
        kinds = (records.INSPECTED, records.GAUGE)
        return np.array([bool(site.phase) and site.kind not in kinds for site in self.sites])

    @cached_property
    def own(self) -> Floats:
        """Like `total`, without children."""
        own = self.total * self.exact
        for node in np.flatnonzero(self.exact):
            if parent := self.parents[node]:
                own[:, parent] -= self.total[:, node]
        return np.maximum.accumulate(np.maximum(own, 0))

    def nodes(self, wanted: Callable[[CallPath], object]) -> list[int]:
        """The exact nodes whose path passes a test."""
        return [int(node) for node in np.flatnonzero(self.exact) if wanted(self.paths[node])]

    def during(self, table: Floats, intervals: Intervals) -> Floats:
        """How much a table or column grew in each interval, taking each block as uniform."""
        return np.maximum(self._at(table, intervals.ends) - self._at(table, intervals.starts), 0)

    def _at(self, table: Floats, times: Floats) -> Floats:
        position = np.interp(times, self.edges, np.arange(len(self.edges)))
        below = np.minimum(position.astype(int), len(self.edges) - 2)
        weight = (position - below).reshape(-1, *[1] * (table.ndim - 1))
        result: Floats = table[below] * (1 - weight) + table[below + 1] * weight
        return result

    def blocks_in(self, intervals: Intervals) -> Flags:
        """For each edge, whether the middle of the block that it ends lies in an interval."""
        middles = (self.edges + np.append(self.edges[0], self.edges[:-1])) / 2
        return intervals.containing(middles) >= 0

    def spans_of(self, nodes: list[int]) -> NDArray[np.void]:
        return self.spans[np.isin(self.spans["node"], nodes)]


@dataclass(frozen=True)
class Series:
    times: Floats
    values: Floats

    def growth(self, intervals: Intervals) -> Floats:
        at_ends = np.interp(intervals.ends, self.times, self.values)
        return at_ends - np.interp(intervals.starts, self.times, self.values)

    def within(self, intervals: Intervals) -> Floats:
        return self.values[intervals.containing(self.times) >= 0]


@dataclass(frozen=True, eq=False)
class Process:
    name: str
    role: str
    node: str
    pid: int
    actor: str  # the same after a restart; empty for a process that is no actor
    lanes: tuple[Lane, ...]
    counters: Mapping[str, Series]
    models: Mapping[str, Mapping[str, Any]]  # device and torch threads, by stage
    torch_peaks: Mapping[str, float]  # bytes on the GPU, by stage
    problems: tuple[str, ...]
    children: tuple["Process", ...]  # forked from it
    sampled: tuple[SampledThread, ...]

    def growth(self, counter: str, intervals: Intervals) -> Floats:
        """Zero where the counter was not sampled."""
        series = self.counters.get(counter)
        return series.growth(intervals) if series else np.zeros(len(intervals))

    def cpu_seconds(self, intervals: Intervals) -> float:
        """Over all the intervals, its helpers' included."""
        return float(sum(self.growth(counter, intervals).sum() for counter in OWN_CPU))


@dataclass(frozen=True, eq=False)
class Training:
    """One Algorithm object, and the actors that work for it."""

    label: str
    algorithm: str
    bases: tuple[str, ...]
    trial: str | None
    asynchronous: bool
    settings: Mapping[str, Any]
    process: Process
    number: int  # as in this process's sites
    actors: tuple[Process, ...]
    iterations: Intervals  # those that succeeded
    env_steps: Floats
    built_at: tuple[str, int] | None = None  # the user's line that built it, or started Tune
    results_folder: str | None = None  # Tune's, noted only for --tensorboard
    resumed_at: int = 0  # on the x axis of RLlib's curves

    def lanes(self) -> Iterator[tuple[Process, Lane]]:
        for process in (self.process, *self.actors):
            for lane in process.lanes:
                yield process, lane

    def owns(self, path: CallPath) -> bool:
        """False for another algorithm's spans in a process that runs several."""
        return all(site.training in (0, self.number) for site in path)

    @cached_property
    def trainers(self) -> list[Process]:
        """The algorithm's process and its actors, but for those that evaluate."""
        evaluating = {q for p in self.with_role(phases.EVAL_RUNNER) for q in (p, *p.children)}
        return [p for p in (self.process, *self.actors) if p not in evaluating]

    def with_role(self, role: str) -> list[Process]:
        return [process for process in self.actors if process.role == role]

    @property
    def remote_runners(self) -> int:
        return len({process.actor for process in self.with_role(phases.ENV_RUNNER)})


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    uuid: str
    counters: Mapping[str, Series]


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    allowed_cpus: int
    cpu_quota: float | None
    memory: int
    counters: Mapping[str, Series]
    gpus: tuple[Gpu, ...]
    no_gpu: str | None  # why there is none
    clock_uncertainty: float = 0.0
    complete: bool = True  # False if its last records were never fetched
    ray_cpus: float | None = None

    @property
    def cores(self) -> float:
        """How many the job can really use."""
        return min(self.allowed_cpus, self.cpu_quota or self.allowed_cpus)


@dataclass(frozen=True)
class Command:
    """What followed `rltrace run`."""

    settings: Mapping[str, Any]
    words: tuple[str, ...]

    def checking(self, changes: Mapping[str, Any]) -> str:
        settings = {**self.settings, **changes}
        options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        return shlex.join(["rltrace", "run", *options, "--iterations", "4", *self.words])


@dataclass(frozen=True, eq=False)
class Run:
    directory: Path
    program: tuple[str, ...]
    argument_count: int
    overridden: tuple[str, ...]  # the keys given with --set
    live: bool
    exit_code: int | None  # negative for a signal; None if the end was not seen
    stopped_early: bool  # by --iterations
    seconds: float
    span_cost: float
    processes: tuple[Process, ...]
    trainings: tuple[Training, ...]
    nodes: tuple[Node, ...]
    cluster: Mapping[str, float]  # the CPUs and GPUs that Ray had at its start; empty if unknown
    trial_needs: tuple[Mapping[str, float], ...]  # what each Tune trial asked for
    refusal: str | None  # why --set was not applied
    attached: bool  # to a running job, so that it has samples but no spans
    debugged: bool
    calls_phase: str | None  # as given with --calls
    landmarks: Mapping[str, str]  # the frames that stand for phases
    untraced_actors: tuple[str, ...] = ()  # their class names
    missing_hooks: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def command(self) -> Command:
        """What was not stored is in capitals: the script's arguments, and text settings."""
        recorded = self.trainings[0].settings if self.trainings else {}
        settings = {key: recorded.get(key, "VALUE") for key in self.overridden}
        return Command(settings, self.program + ("ARGS",) * bool(self.argument_count))

    def busy_seconds(self, node: Node, intervals: Intervals) -> Floats | None:
        """In each interval, the CPU time used on the cores that the job may use."""
        series = [node.counters.get(records.NODE_CPU)]
        if node.cores < node.cpus:  # The machine's figure would include other people's cores.
            here = (process for process in self.processes if process.node == node.name)
            series = [process.counters.get(counter) for process in here for counter in OWN_CPU]
        found = [each.growth(intervals) for each in series if each]
        return np.sum(found, axis=0) if found else None

    def rivals(self, training: Training) -> float:
        """How many trainings ran at once while this one did, on average, itself included."""
        if not len(own := training.iterations):
            return 1
        others = (t.iterations for t in self.trainings if t.process is not training.process)
        overlaps = (
            min(each.ends[-1], own.ends[-1]) - max(each.starts[0], own.starts[0])
            for each in others
            if len(each)
        )
        shared = sum(max(seconds, 0) for seconds in overlaps)
        return 1 + float(shared / max(own.ends[-1] - own.starts[0], 1e-9))

    def peers(self, waiter: Process, site: Site) -> list[Process]:
        """Whom a wait is for: the actor that it names, and that actor's colleagues."""
        if site.peer == records.CHILDREN:
            return list(waiter.children)
        named = [process for process in self.processes if site.peer == process.actor != ""]
        if not named or named[0].role in (phases.WORKER, phases.ALGORITHM):
            return named
        training = next((t for t in self.trainings if named[0] in t.actors), None)
        return training.with_role(named[0].role) if training else named
