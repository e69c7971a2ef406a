"""The short runs of `rltrace optimize`."""

import contextlib
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rltrace import records
from rltrace.analysis import candidates
from rltrace.analysis.budget import Budget, budget_of
from rltrace.analysis.comparison import Comparison, compare
from rltrace.analysis.findings import is_long_enough, stuck
from rltrace.analysis.prediction.model import Model
from rltrace.analysis.words import factor, number
from rltrace.capture import launcher, rundir
from rltrace.cli import results
from rltrace.errors import UserError
from rltrace.export import outputs, verdicts
from rltrace.model.read import read_run
from rltrace.model.run import Run
from rltrace.probe.job import STOP_FILE, Job

BEST = "best.json"
MAX_TRIALS = 6
LOOK_EVERY_SECONDS = 1
STEADY_SECONDS = 4  # A trial ends once it has this much steady training.
SECONDS_TO_END = 5
PATIENCE = 3  # A trial may take this many times as long as the first run.

Settings = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    name: str
    settings: Settings
    model: Model | None  # None if it gave no measurement
    failure: str = ""
    against_baseline: Comparison | None = None

    @property
    def speedup(self) -> float:
        return self.against_baseline.speedup if self.against_baseline else 1.0


class _Supervisor:
    """Ends a trial when it has enough steady iterations, cannot start, or runs out of time."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self.ended_it = False
        self.reason = ""

    def __call__(self, script: launcher.Script, raw: Path) -> None:
        while script.still_runs(LOOK_EVERY_SECONDS):
            with contextlib.suppress(Exception):  # The deadline holds whatever a look runs into.
                self._look(script, raw)
            if script.returncode is None and time.monotonic() >= self._deadline:
                self.reason = "it ran out of time"
                self._end(script, 0)

    def _look(self, script: launcher.Script, raw: Path) -> None:
        run = read_run(raw.parent)
        budget = _measured(run)
        if budget and budget.intervals.seconds.sum() >= STEADY_SECONDS:
            (raw / STOP_FILE).touch()
            # The script gets to finish its iteration and clean up, but not to do much else.
            left = self._deadline - time.monotonic()
            self._end(script, min(budget.seconds + SECONDS_TO_END, left))
        elif finding := stuck.unschedulable(run):
            self.reason = finding.message
            self._end(script, 0)

    def _end(self, script: launcher.Script, patience: float) -> None:
        for wait, end in ((patience, script.terminate), (SECONDS_TO_END, script.kill)):
            if script.still_runs(wait):
                self.ended_it = True
                end()
        script.wait()


def _measured(run: Run) -> Budget | None:
    budgets = (budget_of(run, training) for training in run.trainings)
    return next(
        (b for b in budgets if is_long_enough(b) and b.has_learned and b.steps_per_second), None
    )


def _try(program: launcher.Program, directory: Path, settings: Settings, deadline: float) -> Trial:
    directory = rundir.create(directory)
    scratch, supervisor = directory / "scratch", _Supervisor(deadline)
    job = Job(str(directory / records.RAW), settings=settings, scratch=str(scratch))
    label = verdicts.assignments(settings) or "the script as it is"
    with (directory / "output.log").open("wb") as log, results.progress(f"trying {label}"):
        status, signalled = launcher.launch(program, job, supervisor, log)
    shutil.rmtree(scratch, ignore_errors=True)
    if signalled:
        raise KeyboardInterrupt
    run = read_run(directory)
    budget = _measured(run)
    crashed = status != 0 and not supervisor.ended_it
    if budget and not (crashed and settings):
        return Trial(directory.name, settings, Model(run, budget))
    too_short = "it ended before two steady iterations"
    failure = (
        run.refusal
        or supervisor.reason
        or (f"it ended with status {status}" if crashed else too_short)
    )
    return Trial(directory.name, settings, None, failure)


def optimize(program: launcher.Program, directory: Path, seconds: float) -> None:
    began = time.monotonic()
    deadline = began + seconds - SECONDS_TO_END
    baseline = _try(program, directory / "baseline", {}, deadline)
    if not baseline.model:
        raise UserError(
            f"the script gave no measurement: {baseline.failure}; "
            f"see {directory}/baseline/output.log"
            + (", or raise --seconds" if "time" in baseline.failure else "")
        )
    trial_seconds = time.monotonic() - began
    _announce(baseline)

    def attempt(name: str, settings: Settings) -> Trial:
        limit = min(deadline, time.monotonic() + PATIENCE * trial_seconds)
        return _try(program, directory / name, settings, limit)

    trials: list[Trial] = []
    with contextlib.suppress(KeyboardInterrupt):  # What has been measured so far still stands.
        while deadline - time.monotonic() > trial_seconds:
            if baseline.name == "baseline" and _was_crowded(trials):
                _announce(again := attempt("baseline-again", {}))
                if not again.model:
                    break
                baseline, trials = again, [_judged(trial, again) for trial in trials]
            elif (settings := _next_settings(baseline, trials)) is not None:
                trials.append(_judged(attempt(f"trial-{len(trials) + 1}", settings), baseline))
                _announce(trials[-1])
            else:
                break
    _conclude(directory, baseline, trials)


def _best(baseline: Trial, trials: list[Trial]) -> Trial:
    best = baseline
    for trial in trials:
        if not trial.failure and trial.speedup > candidates.BETTER_BY * best.speedup:
            best = trial
    return best


def _next_settings(baseline: Trial, trials: list[Trial]) -> Settings | None:
    best, tried = _best(baseline, trials), [trial.settings for trial in (baseline, *trials)]
    if not baseline.model or not best.model or len(trials) >= MAX_TRIALS:
        return None
    return candidates.next_to_try(baseline.model, best.model, best.settings, tried)


def _was_crowded(trials: list[Trial]) -> bool:
    """Whether other programs took more from the baseline than from a trial, which flatters that."""
    found = filter(None, (trial.against_baseline for trial in trials))
    return any(not each.is_fair and each.outside_cores[0] > each.outside_cores[1] for each in found)


def _announce(trial: Trial) -> None:
    if trial.settings:
        outcome = (
            f"{verdicts.assignments(trial.settings)}: {trial.failure or factor(trial.speedup)}"
        )
    elif trial.model:
        outcome = f"{number(trial.model.budget.steps_per_second)} steps/s"
    else:
        outcome = trial.failure
    click.echo(f"{trial.name}: {outcome}", err=True)


def _conclude(directory: Path, baseline: Trial, trials: list[Trial]) -> None:
    best = _best(baseline, trials)
    rows = [
        {
            "run": t.name,
            "set": t.settings,
            "speedup": None if t.failure else t.speedup,
            "failure": t.failure or None,
        }
        for t in trials
    ]
    (directory / BEST).write_bytes(
        outputs.as_json({"set": best.settings, "speedup": best.speedup, "trials": rows})
    )
    runs = directory / baseline.name, directory / best.name
    results.print_lines(verdicts.winner(best.settings, best.against_baseline, runs, len(trials)))


def _judged(trial: Trial, baseline: Trial) -> Trial:
    if not trial.model or not baseline.model:
        return trial
    found = compare(*((model.run, model.budget) for model in (baseline.model, trial.model)))
    failure = "it changes the updates per env step" if found.changes_learning else ""
    return Trial(trial.name, trial.settings, trial.model, failure, found)
