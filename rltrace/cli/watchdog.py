"""Watches a traced job. If it stands still, says who is stuck and where, and lets it go on."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from rltrace.analysis import activity
from rltrace.analysis.collapse import Collapser
from rltrace.analysis.findings import stuck
from rltrace.analysis.words import duration
from rltrace.capture import launcher
from rltrace.capture.landmarks import landmarks
from rltrace.cli import jobs
from rltrace.export import live, text, verdicts
from rltrace.model.read import read_run
from rltrace.model.run import Training

SHORTEST_PAUSE = 3
PAUSE_PER_LOOK = 300  # times as long as the look took, which bounds its share of a core
MAX_NAMED = 8


def watch(directory: Path, script: launcher.Script) -> None:
    console, pause = Console(stderr=True), float(SHORTEST_PAUSE)
    told: set[object] = set()
    numbers = itertools.count(1)
    while launcher.still_runs(script, pause):
        began = time.thread_time()
        run = read_run(directory)
        if (finding := stuck.unschedulable(run)) and finding.rule not in told:
            told.add(finding.rule)
            text.print_lines(console, verdicts.finding(finding, None))
        stalls = [(t, activity.stalled(t)) for t in run.trainings if not activity.is_over(t)]
        pause = max(SHORTEST_PAUSE, PAUSE_PER_LOOK * (time.thread_time() - began))
        for training, stalled in stalls:
            if stalled and (key := (stalled[0].process.pid, stalled[0].since)) not in told:
                told.add(key)
                lines = list(_account(training, stalled))
                text.print_lines(console, lines)
                (directory / f"stall-{next(numbers)}.txt").write_text(
                    "".join(f"{line.plain}\n" for line in lines), encoding="utf-8"
                )


def _account(training: Training, stalled: list[activity.Doing]) -> Iterator[Text]:
    yield Text(f"rltrace: {training.label} seems stalled; the job goes on.", text.ALERT)
    for each in stalled[:MAX_NAMED]:
        where = " > ".join(each.phases)
        yield Text(f"  {each.process.name} has been in {where} for {duration(each.seconds)}")
    yield Text()
    dumps, failures = jobs.dump_all({each.process.name: each.process.pid for each in stalled})
    yield from live.dump(dumps, Collapser(landmarks()), all_frames=False)
    yield from text.paragraph(" ".join(failures[:1]))
