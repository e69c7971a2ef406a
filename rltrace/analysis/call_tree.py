"""For each role, one call tree: exact phases, with sampled stacks beneath them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rltrace import phases, records
from rltrace.analysis import paths, samples
from rltrace.analysis.collapse import is_phase, path_of
from rltrace.model.run import CallPath, Process, Run
from rltrace.records import Frame, Site


class Function(NamedTuple):
    name: str
    file: str = ""
    line: int = 0
    phase: str = ""  # the one that it is, or is inside


@dataclass
class Branch:
    calls: float = 0
    own: float = 0.0
    children: dict[Function, "Branch"] = field(default_factory=dict)

    @property
    def total(self) -> float:
        return self.own + sum(child.total for child in self.children.values())

    def at(self, functions: Iterable[Function]) -> "Branch":
        branch = self
        for function in functions:
            branch = branch.children.setdefault(function, Branch())
        return branch

    def walk(
        self, callers: tuple[Function, ...] = ()
    ) -> Iterator[tuple[tuple[Function, ...], "Branch"]]:
        """Every branch below this one, callers first."""
        for function, child in self.children.items():
            yield (*callers, function), child
            yield from child.walk((*callers, function))


def trees_by_role(run: Run) -> dict[str, Branch]:
    by_role = defaultdict(list)
    for process in run.processes:
        by_role[process.role].append(process)
    trees = {role: _tree(run, processes) for role, processes in by_role.items()}
    return {role: tree for role, tree in trees.items() if tree.total}


def _tree(run: Run, processes: list[Process]) -> Branch:
    root = Branch()
    beneath: dict[str, dict[tuple[Function, ...], float]] = defaultdict(lambda: defaultdict(float))
    for stack, seconds in (
        each for process in processes for each in samples.weighted(run, process)
    ):
        path = path_of(stack)
        phase = path[-1].phase if path else ""
        depth = max((index + 1 for index, frame in enumerate(stack) if is_phase(frame)), default=0)
        inner = tuple(_of_frame(frame, phase) for frame in stack[depth:])
        beneath[phase][inner] += seconds
        if run.attached and stack:
            root.at((*_own_time_path(path), *inner)).own += seconds

    for lane in (lane for process in processes for lane in process.lanes):
        for node in lane.nodes(bool):
            path, own = lane.paths[node], float(lane.own[-1, node])
            root.at(_functions(path)).calls += lane.calls[-1, node]
            # Samples say how a phase's time is split; how long it is, the spans know exactly.
            inside = next((site.phase for site in reversed(path) if site.kind != records.USER), "")
            shares = beneath.get(inside) or {(): 1.0}
            branch, whole = root.at(_own_time_path(path)), sum(shares.values())
            for inner, seconds in shares.items():
                branch.at(inner).own += own * seconds / whole
    return root


def _of_frame(frame: Frame, phase: str) -> Function:
    return Function(f"{frame.function}:{frame.line}", frame.file, frame.line, phase)


def _of_site(site: Site) -> Function:
    about = site.function or site.detail
    return Function(
        f"{site.phase} ({about})" if about else site.phase, site.file, site.line, site.phase
    )


def _functions(path: CallPath) -> list[Function]:
    """Without the spans that only pass work along, or that repeat their caller."""

    def says_something(index: int) -> bool:
        site = path[index]
        encloses = index < len(path) - 1 and site.kind in (
            records.TASK,
            records.POLL,
            records.OFFLOADED,
        )
        repeats = index > 0 and _of_site(site) == _of_site(path[index - 1])
        return not repeats and not (encloses and site.phase != phases.STARTUP)

    return [_of_site(path[index]) for index in range(len(path)) if says_something(index)]


def _own_time_path(path: CallPath) -> list[Function]:
    is_loop = bool(path) and path[-1].phase == phases.SAMPLE
    episode = paths.OWN_TIME_COUNTS_AS[phases.SAMPLE]
    return _functions(path) + [Function(episode, phase=episode)] * is_loop
