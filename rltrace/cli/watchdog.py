"""Watches a traced job. If it stands still, says who is stuck and where, and lets it go on."""

import contextlib
import itertools
import os
import shlex
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from rltrace.analysis import activity
from rltrace.analysis.collapse import Collapser
from rltrace.analysis.findings import stuck
from rltrace.analysis.words import duration
from rltrace.capture import launcher
from rltrace.capture.discovery import Actor
from rltrace.capture.landmarks import landmarks
from rltrace.capture.thrift import Thrift
from rltrace.cli import results
from rltrace.cli.jobs import Machines
from rltrace.errors import UserError
from rltrace.export import live, text, verdicts
from rltrace.export.tensorboard import Board
from rltrace.model.read import read_run
from rltrace.model.run import Run, Training

SHORTEST_PAUSE = 3
SHARE_OF_MACHINE = 0.0005
MAX_NAMED = 8


def watch(directory: Path, script: launcher.Script, tensorboard: bool) -> None:
    """Until the script ends."""
    watchdog, board = _Watchdog(), Board()
    thrift = Thrift(SHARE_OF_MACHINE, time.thread_time, pause_step=1)
    while script.still_runs(max(SHORTEST_PAUSE, thrift.pause())):
        with contextlib.suppress(UserError, OSError):  # The disk may be back by the next look.
            run = read_run(directory)
            watchdog.look_at(run)
            if tensorboard:
                board.update(run)
    if tensorboard:
        board.update(read_run(directory))
        board.close()
        if board.folders:
            common = os.path.commonpath([folder.resolve() for folder in board.folders])
            results.tell(
                [Text(f"rltrace: see the budget with  tensorboard --logdir {shlex.quote(common)}")]
            )


class _Watchdog:
    def __init__(self) -> None:
        self._told: set[object] = set()
        self._numbers = itertools.count(1)

    def look_at(self, run: Run) -> None:
        if (finding := stuck.unschedulable(run)) and finding.rule not in self._told:
            self._told.add(finding.rule)
            results.tell(verdicts.finding(finding, None))
        for training in run.trainings:
            stalled = [] if activity.is_over(training) else activity.stalled(training)
            if stalled and (key := (stalled[0].process.pid, stalled[0].since)) not in self._told:
                self._told.add(key)
                lines = list(_account(training, stalled))
                results.tell(lines)
                content = "".join(f"{line.plain}\n" for line in lines)
                (run.directory / f"stall-{next(self._numbers)}.txt").write_text(content, "utf-8")


def _account(training: Training, stalled: list[activity.Doing]) -> Iterator[Text]:
    yield Text(f"rltrace: {training.label} seems stalled; the job goes on.", text.ALERT)
    for each in stalled[:MAX_NAMED]:
        where = " > ".join(each.phases)
        yield Text(f"  {each.process.name} has been in {where} for {duration(each.seconds)}")
    yield Text()
    actors = [Actor(p.node, p.pid, p.role, p.name) for p in (each.process for each in stalled)]
    dumps, failures = Machines().dumps(actors)
    if any(actor.node != socket.gethostname() for actor in actors):
        failures.append("For the stacks on other nodes: rltrace attach --dump")
    yield from live.dump(dumps, Collapser(landmarks()), all_frames=False)
    yield from text.paragraph(" ".join(failures[:1]))
