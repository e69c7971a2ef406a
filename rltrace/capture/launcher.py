"""Runs the script in a Python of its own, with the probe inside and the monitor beside it."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns as clock

import psutil

import rltrace.probe
from rltrace import records
from rltrace.capture import calibration, signals
from rltrace.capture.monitor import Monitor
from rltrace.capture.rundir import write_json
from rltrace.probe import job

BOOT = Path(rltrace.probe.__file__).with_name("boot")
SECONDS_FOR_ACTORS_TO_END = 1


@dataclass(frozen=True)
class Program:
    """A script, or "-m" and a module, and its arguments."""

    target: tuple[str, ...]
    arguments: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.target[1] if self.target[0] == "-m" else Path(self.target[0]).stem


def launch(program: Program, task: job.Job, meanwhile: Callable[[], object]) -> int:
    """Record the program and return its exit status, negative for a signal."""
    raw = Path(task.raw)
    manifest = {
        "format": records.FORMAT,
        "program": program.target,
        "argument_count": len(program.arguments),  # The arguments themselves may hold secrets.
        "working_directory": str(Path.cwd()),
        "started_at": time.time(),
        "began": clock(),
        "launcher": {"pid": os.getpid(), "created": psutil.Process().create_time()},
    }
    write_json(raw / records.MANIFEST, manifest)
    monitor = Monitor(raw)
    script = subprocess.Popen(
        [sys.executable, *program.target, *program.arguments],
        env=_environment(task),
        close_fds=False,
        preexec_fn=signals.sharing_our_fate(),
    )
    with signals.relayed_to(script):
        with contextlib.suppress(OSError):
            write_json(raw / records.MANIFEST, manifest | {"span_cost": calibration.span_cost()})
        monitor.start()
        meanwhile()
        status = script.wait()
        ended = clock()
        if status < 0:  # Ray had no chance to stop its actors; they notice within a moment.
            psutil.wait_procs(monitor.processes(), timeout=SECONDS_FOR_ACTORS_TO_END)
        monitor.stop()
        with contextlib.suppress(OSError):  # The script's status matters more.
            write_json(raw / records.ENDING, {"exit_code": status, "ended": ended})
    return status


def _environment(task: job.Job) -> dict[str, str]:
    own_path = [os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []
    path = os.pathsep.join([str(BOOT), *own_path])
    return {**os.environ, "PYTHONPATH": path, job.VARIABLE: task.encode()}
