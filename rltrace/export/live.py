"""A live job in the terminal: its table, and its stacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rich.text import Text

from rltrace import phases
from rltrace.analysis.collapse import Collapser, is_at_work, is_phase, path_of, users_line
from rltrace.analysis.words import duration, number, percent, size
from rltrace.export.text import ALERT, BOLD, DIM, WIDTH, paragraph
from rltrace.records import Frame

Stack = tuple[Frame, ...]
Dumps = Mapping[str, Mapping[str, Stack]]  # by process, then by thread

IDLE = "idle"


@dataclass(frozen=True)
class Row:
    name: str
    role: str
    pid: int
    node: str
    cpu: float  # cores
    memory_bytes: int
    gpu_memory_bytes: int | None
    phase: str | None  # None where it cannot be read
    phase_seconds: float | None


@dataclass(frozen=True)
class Pace:
    """Of a training's latest iterations."""

    label: str
    iterations: int
    seconds: float
    steps_per_second: float
    shares: dict[str, float]


def table(title: str, rows: list[Row], paces: list[Pace]) -> Iterator[Text]:
    yield Text(title, BOLD)
    for pace in paces:
        shares = ", ".join(f"{phase} {percent(share)}" for phase, share in pace.shares.items())
        speed = f"{duration(pace.seconds)} each, {number(pace.steps_per_second)} steps/s"
        yield from paragraph(
            f"{pace.label}: {pace.iterations} iterations, lately {speed}: {shares}"
        )
    yield Text()
    yield Text(f"{'':22}{'role':12}{'pid':>7}{'CPU':>6}{'memory':>8}{'GPU':>8}  phase", DIM)
    nodes = dict.fromkeys(row.node for row in rows)
    for node in nodes:
        yield from [Text(f"node {node}", BOLD)] * (len(nodes) > 1)
        yield from (_line(row) for row in rows if row.node == node)


def _line(row: Row) -> Text:
    name = Text(row.name)
    name.truncate(21, overflow="ellipsis", pad=True)
    cpu = f"{row.cpu:.0%}"
    memory, gpu = (size(n) if n else "-" for n in (row.memory_bytes, row.gpu_memory_bytes))
    long = f" {duration(row.phase_seconds)}" if row.phase_seconds and row.phase_seconds >= 1 else ""
    line = Text.assemble(
        name, f" {row.role:12}{row.pid:>7}{cpu:>6}{memory:>8}{gpu:>8}  {row.phase or '?'}{long}"
    )
    line.truncate(WIDTH + 10, overflow="ellipsis")
    return line


def phase_in(stacks: Mapping[str, Stack], collapser: Collapser) -> str:
    """Of a process: that of a thread at work, before that of one that waits."""
    found = [
        path[-1].phase for stack in stacks.values() if (path := path_of(collapser.collapse(stack)))
    ]
    return min(found, key=lambda phase: phase == phases.WAIT, default=IDLE)


def dump(dumps: Dumps, collapser: Collapser, all_frames: bool) -> Iterator[Text]:
    """Identical stacks once, those in the user's own code first."""
    groups: dict[tuple[Stack, Stack], list[str]] = defaultdict(list)
    for process, stacks in dumps.items():
        shown = {t: s for t, s in stacks.items() if all_frames or collapser.collapse(s)}
        for thread, stack in (shown or {"MainThread": ()}).items():
            collapsed = collapser.collapse(stack)
            name = process if thread == "MainThread" else f"{process} ({thread})"
            groups[collapsed, stack if all_frames else collapsed].append(name)
    for (collapsed, stack), names in sorted(
        groups.items(), key=lambda g: (not is_at_work(g[0][0]), not g[0][0])
    ):
        path, line = path_of(collapsed), users_line(collapsed)
        phase = path[-1].phase if path else "no phase" if collapsed else IDLE
        yield Text.assemble(
            f"{line.file}:{line.line}: " if line else "",
            (phase, ALERT),
            f" in {line.function}" if line else "",
        )
        yield from paragraph(", ".join(names), BOLD, indent=2)
        for frame in reversed(stack):
            place = f"{frame.file}:{frame.line}  " * (not is_phase(frame))
            yield Text(f"    {place}{frame.function}", DIM if is_phase(frame) else "")
        yield Text()
