"""Choosing a live job and its actors, and reaching them on whichever machine they are."""

import contextlib
import socket
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from rltrace.capture import discovery, pyspy, rundir
from rltrace.capture.cluster import START_SECONDS, Cluster
from rltrace.capture.collector import Collector
from rltrace.capture.courier import PULL_EVERY_SECONDS
from rltrace.capture.discovery import Actor, LiveJob
from rltrace.errors import UserError
from rltrace.model.read import read_run
from rltrace.model.run import Run
from rltrace.phases import LEARNER, ROLES, WORKER

Stacks = dict[str, dict[str, pyspy.Stack]]  # by actor, then by thread


class Machines:
    """This one; inside a `with`, also the others of its cluster."""

    def __init__(self) -> None:
        self.here = Collector()
        self.cluster: Cluster | None = None

    def __enter__(self) -> "Machines":
        if not (address := discovery.shared_cluster()):
            return self
        try:
            self.cluster = Cluster(address, Path.cwd())
        except (
            Exception
        ) as error:  # Ray has many kinds, and this machine's actors are still of use.
            cause = str(error).partition("\n")[0]
            click.echo(
                f"rltrace: showing this machine only; the cluster at {address} says: {cause}",
                err=True,
            )
            return self
        self.cluster.lend_pyspy(self.cluster.newcomers(START_SECONDS))
        return self

    def __exit__(self, *exception: object) -> None:
        if self.cluster:
            self.cluster.clean_up()

    def jobs(self) -> list[LiveJob]:
        found = self.here.jobs()
        if self.cluster:
            theirs = self.cluster.gather(dict.fromkeys(self.cluster.machines, ("jobs",)))
            found += [
                replace(job, actors=[replace(actor, node=machine.name) for actor in job.actors])
                for machine, jobs in theirs.items()
                for job in jobs
            ]
        return discovery.rllib_jobs(found)

    def ask(
        self, method: str, actors: list[Actor], about: Callable[[Actor], object] = lambda a: a.pid
    ) -> dict[str, Any]:
        """Call a method on each machine with its share of the actors; answers are by actor name."""

        def on(node: str) -> list[object]:
            return [about(actor) for actor in actors if actor.node == node]

        answers = {socket.gethostname(): getattr(self.here, method)(on(socket.gethostname()))}
        if self.cluster:
            asked = {machine: (method, on(machine.name)) for machine in self.cluster.machines}
            answers |= {
                machine.name: answer for machine, answer in self.cluster.gather(asked).items()
            }
        return {
            a.name: answers[a.node][a.pid] for a in actors if a.pid in (answers.get(a.node) or ())
        }

    def dumps(self, actors: list[Actor]) -> tuple[Stacks, list[str]]:
        """The stacks; and why some are missing."""
        answers = self.ask("dumps", actors)
        stacks = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
        return stacks, [answer for answer in answers.values() if isinstance(answer, str)]

    def record(self, raw: Path, script: str, actors: list[Actor], seconds: float) -> None:
        """Ctrl-C ends it early, and keeps what was sampled."""
        rundir.write_manifest(raw, program=[script], argument_count=0, attached=True)
        self.here = Collector(raw)
        for machine in self.cluster.machines if self.cluster else ():
            machine.mirror_into(raw)
        self.ask("attach", actors, lambda actor: actor)
        deadline = time.monotonic() + seconds
        with contextlib.suppress(KeyboardInterrupt):
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, PULL_EVERY_SECONDS))
                if self.cluster:
                    self.cluster.pull(raw)
        self.here.stop()
        if self.cluster:
            self.cluster.finish(raw)
        rundir.write_ending(raw, 0, time.perf_counter_ns())


def choose_job(jobs: list[LiveJob], pid: int | None, ask: bool = True) -> LiveJob:
    """The only job, or the one with a process of this pid."""
    jobs = [job for job in jobs if pid in (None, *(actor.pid for actor in job.actors))]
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
            run, actors = read_run(job.run), {(a.node, a.pid): a for a in job.actors}
            latest = {(p.node, p.pid): p for p in run.processes if (p.node, p.pid) in actors}
            return [
                replace(actors[key], role=p.role, name=p.name) for key, p in latest.items()
            ], run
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
            local = ". With num_learners=0, learning runs in the driver or trial" * (
                LEARNER in roles
            )
            raise UserError(f"this job has no {word!r}; it has {names}{local}")
        chosen += found
    return [actor for actor in actors if actor in chosen or (not chosen and actor.role != WORKER)]
