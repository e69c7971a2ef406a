"""Gathers the rows of `rltrace top`, once or again and again."""

import contextlib
import socket
import time

import click
import psutil
from rich.console import Console, Group
from rich.live import Live

from rltrace.analysis import activity, paths
from rltrace.analysis.budget import budget_of
from rltrace.analysis.collapse import Collapser
from rltrace.capture import monitor
from rltrace.capture.discovery import Actor, LiveJob, live_jobs
from rltrace.capture.landmarks import landmarks
from rltrace.capture.nvml import Gpus
from rltrace.cli import jobs, results
from rltrace.export import live, text
from rltrace.model.run import Run

CPU_SECONDS = 0.3  # CPU use is measured over at least this long.
REFRESH_SECONDS = 1.5
LATEST_ITERATIONS = 5
SHOWN_PHASES = 4


def show(job: LiveJob, as_json: bool) -> None:
    console, gpus = Console(), Gpus(lambda **_: None)
    title = f"{job.script}, pid {job.pid}" + (f", recorded in {job.run}" if job.run else "")
    if as_json or not console.is_terminal:
        rows, paces, failures = _snapshot(job, gpus)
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
            rows, paces, failures = _snapshot(current, gpus)
            lines = [
                *live.table(title, rows, paces),
                *text.paragraph(" ".join(failures[:1]), text.ALERT),
            ]
            screen.update(Group(*(text.printable(line, console) for line in lines)), refresh=True)
            time.sleep(REFRESH_SECONDS)
            current = next((each for each in live_jobs() if each.pid == job.pid), None)


def _snapshot(job: LiveJob, gpus: Gpus) -> tuple[list[live.Row], list[live.Pace], list[str]]:
    began, cpu_before = time.monotonic(), {actor.pid: _cpu_seconds(actor) for actor in job.actors}
    actors, run = jobs.actors_of(job)
    phase: dict[int, tuple[str, float | None]] = {}
    failures: list[str] = []
    if run:
        for process in run.processes:
            now = activity.doing(process)
            phase[process.pid] = (now[0].phases[-1], now[0].seconds) if now else (live.IDLE, None)
    else:
        dumps, failures = jobs.dump_all({actor.name: actor.pid for actor in actors})
        collapser = Collapser(landmarks())
        phase = {
            a.pid: (live.phase_in(dumps[a.name], collapser), None)
            for a in actors
            if a.name in dumps
        }
    time.sleep(max(began + CPU_SECONDS - time.monotonic(), 0))
    gpu_memory, elapsed = gpus.memory_by_pid(), time.monotonic() - began

    def row(actor: Actor) -> live.Row:
        before, after, memory = cpu_before[actor.pid], _cpu_seconds(actor), None
        with contextlib.suppress(psutil.Error):
            memory = monitor.private_memory(actor.process)
        cpu = None if before is None or after is None else (after - before) / elapsed
        return live.Row(actor.name, actor.role, actor.pid, socket.gethostname(), cpu, memory,
                        gpu_memory.get(actor.pid), *phase.get(actor.pid, (None, None)))  # fmt: skip

    return [row(actor) for actor in actors], _paces(run) if run else [], failures


def _cpu_seconds(actor: Actor) -> float | None:
    with contextlib.suppress(psutil.Error):
        return monitor.cpu_time(actor.process) / 1e9
    return None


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
