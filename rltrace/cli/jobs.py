"""Choosing a live job and its actors, and reading their stacks."""

import contextlib
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import click
import psutil

from rltrace.capture import pyspy
from rltrace.capture.discovery import Actor, LiveJob, live_jobs
from rltrace.errors import UserError
from rltrace.model.read import read_run
from rltrace.model.run import Run
from rltrace.phases import ROLES, WORKER

MAX_DUMPS_AT_ONCE = 32


def choose_job(pid: int | None, ask: bool = True) -> LiveJob:
    """The only job, or the one with a process of this pid."""
    jobs = [job for job in live_jobs() if pid in (None, *(actor.pid for actor in job.actors))]
    if not jobs:
        which = "" if pid is None else f" with a process {pid}"
        raise UserError(
            f"no RLlib job{which} is running on this machine; start one, then try again"
        )
    if len(jobs) == 1:
        return jobs[0]
    listed = {str(job.pid): f"{job.pid} ({job.script})" for job in jobs}
    if not (ask and sys.stdin.isatty()):
        raise UserError(
            f"{len(jobs)} jobs are running: {', '.join(listed.values())}; choose one with --job PID"
        )
    click.echo("Several jobs are running:\n  " + "\n  ".join(listed.values()), err=True)
    chosen = click.prompt("Which", type=click.Choice(list(listed)), err=True)
    return jobs[list(listed).index(chosen)]


def actors_of(job: LiveJob) -> tuple[list[Actor], Run | None]:
    """For a traced job, under the names that its run gives them."""
    with contextlib.suppress(UserError):
        if job.run:
            run, actors = read_run(job.run), {actor.pid: actor.process for actor in job.actors}
            latest = {process.pid: process for process in run.processes if process.pid in actors}
            return [Actor(actors[p.pid], p.role, p.name) for p in latest.values()], run
    return job.actors, None


def select(actors: list[Actor], wanted: Iterable[str]) -> list[Actor]:
    """By role, name or pid; all of RLlib's if nothing is asked for."""

    def plain(text: str) -> str:
        return " ".join(text.lower().replace("_", " ").replace("-", " ").split())

    chosen = []
    for word in wanted:
        roles = [role for role in ROLES if plain(word) in (plain(role), f"{plain(role)}s")]
        found = [a for a in actors if a.role in roles or plain(word) in (plain(a.name), str(a.pid))]
        if not found:
            names = ", ".join(actor.name for actor in actors[:8]) + ", ..." * (len(actors) > 8)
            raise UserError(f"this job has no {word!r}; it has {names}")
        chosen += found
    return [actor for actor in actors if actor in chosen or (not chosen and actor.role != WORKER)]


def dump_all(pids: dict[str, int]) -> tuple[dict[str, dict[str, pyspy.Stack]], list[str]]:
    """The stacks of these processes, at nearly one moment; and why some are missing."""

    def attempt(pid: int) -> dict[str, pyspy.Stack] | str:
        try:
            return pyspy.dump(pid)
        except pyspy.Failed as error:
            return str(error) if psutil.pid_exists(pid) else f"process {pid} has ended"

    with ThreadPoolExecutor(MAX_DUMPS_AT_ONCE) as pool:
        results = dict(zip(pids, pool.map(attempt, pids.values()), strict=True))
    dumps = {name: result for name, result in results.items() if not isinstance(result, str)}
    return dumps, [result for result in results.values() if isinstance(result, str)]
