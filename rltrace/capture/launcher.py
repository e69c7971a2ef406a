"""Runs the script in a Python of its own, with the probe inside and the monitor beside it."""

import contextlib
import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter_ns as clock
from typing import IO, NamedTuple

import rltrace.probe
from rltrace.capture import calibration, family, rundir, signals
from rltrace.capture.collector import Collector
from rltrace.capture.courier import Courier
from rltrace.capture.keeper import keeping
from rltrace.probe import job

BOOT = Path(rltrace.probe.__file__).with_name("boot")
SECONDS_FOR_RAY_TO_END = 0.7


@dataclass(frozen=True)
class Program:
    """A script, or "-m" and a module, and its arguments."""

    target: tuple[str, ...]
    arguments: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.target[1] if self.target[0] == "-m" else Path(self.target[0]).stem


class Ending(NamedTuple):
    status: int  # negative for a signal
    signalled: bool  # whether the launcher itself was sent one


class Script(subprocess.Popen[bytes]):
    @functools.cached_property
    def _waiter(self) -> threading.Thread:
        """Because `wait` with a timeout polls, which costs more than all the counters do."""
        thread = threading.Thread(target=self.wait, name="rltrace waiter", daemon=True)
        thread.start()
        return thread

    def still_runs(self, seconds: float) -> bool:
        """After waiting this long for it to end."""
        self._waiter.join(seconds)
        return self.returncode is None


def launch(
    program: Program,
    task: job.Job,
    meanwhile: Callable[[Script, Path], object],
    log: IO[bytes] | None = None,
) -> Ending:
    """Record the program. `meanwhile` runs beside it, and is told where raw/ is for now.

    With a log, the program writes there instead of to the terminal, and gets no input.
    """
    with keeping(Path(task.raw)) as raw:
        return _launch(program, replace(task, raw=str(raw)), meanwhile, log)


def _launch(
    program: Program,
    task: job.Job,
    meanwhile: Callable[[Script, Path], object],
    log: IO[bytes] | None,
) -> Ending:
    raw = Path(task.raw)
    try:
        manifest = rundir.write_manifest(
            raw,
            program=program.target,
            argument_count=len(program.arguments),  # The arguments themselves may hold secrets.
            overridden=list(task.settings),
            calls=task.calls,
        )
    except OSError as error:
        raise rundir.unwritable(raw.parent, error) from error
    script = Script(
        [sys.executable, *program.target, *program.arguments],
        env=_environment(task),
        stdin=subprocess.DEVNULL if log else None,
        stdout=log,
        stderr=log,
        close_fds=False,
        preexec_fn=signals.sharing_our_fate(),
    )
    with signals.relayed_to(script) as received:
        with observing(task) as collector:
            with contextlib.suppress(Exception):  # Nothing here is worth the user's training.
                rundir.write_manifest(raw, **manifest, span_cost=calibration.span_cost())
            with contextlib.suppress(Exception):
                meanwhile(script, raw)
            status = script.wait()
            ended = clock()
        if status < 0:  # Ray had no chance to stop its cluster, parts of which would stay a minute.
            family.end(collector.rays_processes, SECONDS_FOR_RAY_TO_END)
        rundir.write_ending(raw, status, ended)
    return Ending(status, bool(received))


@contextlib.contextmanager
def observing(task: job.Job) -> Iterator[Collector]:
    """Sample this machine and fetch from the others. The job goes on if either cannot start."""
    collector = Collector(Path(task.raw))
    with contextlib.ExitStack() as started:
        with contextlib.suppress(Exception):
            started.callback(Courier(task).stop)
        with contextlib.suppress(Exception):
            collector.observe(task.stacks)
            started.callback(collector.stop)
        yield collector


def _environment(task: job.Job) -> dict[str, str]:
    own_path = [os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []
    path = os.pathsep.join([str(BOOT), *own_path])
    return {**os.environ, "PYTHONPATH": path, job.VARIABLE: task.encode()}
