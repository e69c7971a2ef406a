"""Makes a run directory from a job that is already running."""

import contextlib
import socket
import time
from pathlib import Path
from time import perf_counter_ns as clock

from rltrace import records
from rltrace.capture import rundir
from rltrace.capture.discovery import Actor
from rltrace.capture.monitor import Monitor
from rltrace.capture.sampler import Sampler
from rltrace.probe.store import append_note

RATE = 100


def record(raw: Path, script: str, actors: list[Actor], seconds: float) -> None:
    """Ctrl-C ends it early, and keeps what was sampled."""
    rundir.write_manifest(raw, program=[script], argument_count=0, attached=True)
    targets = {}
    for actor in actors:
        began = clock()
        directory = raw / f"{records.PROCESS_PREFIX}{actor.pid}-{began}"
        directory.mkdir()
        identity = {
            "pid": actor.pid,
            "node": socket.gethostname(),
            "began": began,
            "role": actor.role,
        }
        append_note(directory / records.NOTES, identity | {"title": actor.name})
        targets[directory.name] = actor

    def alive() -> dict[str, int]:
        return {name: actor.pid for name, actor in targets.items() if actor.process.is_running()}

    observers = Monitor(raw), Sampler(raw, alive, RATE)
    for observer in observers:
        observer.start()
    deadline = time.monotonic() + seconds
    with contextlib.suppress(KeyboardInterrupt):
        while alive() and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
    for observer in observers:
        observer.stop()
    rundir.write_ending(raw, 0, clock())
