"""Gathers the rows of `rltrace top`, once or again and again."""

import contextlib
import time

import click
from rich.console import Console, Group
from rich.live import Live

from rltrace.analysis import activity, paths
from rltrace.analysis.budget import budget_of
from rltrace.analysis.collapse import Collapser
from rltrace.capture.discovery import Actor, LiveJob
from rltrace.capture.landmarks import landmarks
from rltrace.cli import jobs, results
from rltrace.cli.jobs import Machines
from rltrace.export import live, text
from rltrace.model.run import Run

CPU_SECONDS = 0.3  # CPU use is measured over at least this long.
REFRESH_SECONDS = 1.5
LATEST_ITERATIONS = 5
SHOWN_PHASES = 4


def show(machines: Machines, job: LiveJob, as_json: bool) -> None:
    console = Console()
    title = f"{job.script}, pid {job.pid}" + (f", recorded in {job.run}" if job.run else "")
    if as_json or not console.is_terminal:
        rows, paces, failures = _snapshot(machines, job)
        results.print_json(rows) if as_json else results.print_lines(live.table(title, rows, paces))
        for failure in failures[:1]:
            click.echo(f"rltrace: {failure}", err=True)
        return
    current: LiveJob | None = job
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(console=console, auto_refresh=False) as screen,
    ):
        while current:
            rows, paces, failures = _snapshot(machines, current)
            lines = [
                *live.table(title, rows, paces),
                *text.paragraph(" ".join(failures[:1]), text.ALERT),
            ]
            screen.update(Group(*(text.printable(line, console) for line in lines)), refresh=True)
            time.sleep(REFRESH_SECONDS)
            current = next((each for each in machines.jobs() if each.pid == job.pid), None)


def _snapshot(
    machines: Machines, job: LiveJob
) -> tuple[list[live.Row], list[live.Pace], list[str]]:
    actors, run = jobs.actors_of(job)
    began, before = time.monotonic(), machines.ask("usage", actors)
    phase: dict[str, tuple[str, float | None]] = {}
    failures: list[str] = []
    if run:
        for process in run.processes:
            now = activity.doing(process)
            phase[process.name] = (now[0].phases[-1], now[0].seconds) if now else (live.IDLE, None)
    else:
        dumps, failures = machines.dumps(actors)
        collapser = Collapser(landmarks())
        phase = {name: (live.phase_in(stacks, collapser), None) for name, stacks in dumps.items()}
    time.sleep(max(began + CPU_SECONDS - time.monotonic(), 0))
    after = machines.ask("usage", actors)

    def row(actor: Actor) -> live.Row:
        first, last = before[actor.name], after[actor.name]
        cpu = (last.cpu_time - first.cpu_time) / (last.at - first.at)
        return live.Row(actor.name, actor.role, actor.pid, actor.node, cpu, last.memory_bytes,
                        last.gpu_memory_bytes, *phase.get(actor.name, (None, None)))  # fmt: skip

    rows = [row(actor) for actor in actors if actor.name in before.keys() & after.keys()]
    return rows, _paces(run) if run else [], failures


def _paces(run: Run) -> list[live.Pace]:
    paces = []
    for training in run.trainings:
        if len(training.iterations) and not activity.is_over(training):
            budget, latest = budget_of(run, training), slice(-LATEST_ITERATIONS, None)
            seconds = training.iterations.seconds[latest]
            shares = {
                p: part[latest].sum() / seconds.sum()
                for p, part in budget.grouped(paths.phase_of).items()
            }
            largest = sorted(shares, key=lambda phase: -shares[phase])[:SHOWN_PHASES]
            steps_per_second = budget.useful_steps[latest].sum() / seconds.sum()
            shown = {phase: shares[phase] for phase in largest}
            paces.append(
                live.Pace(
                    training.label,
                    len(training.iterations),
                    seconds.mean(),
                    steps_per_second,
                    shown,
                )
            )
    return paces
