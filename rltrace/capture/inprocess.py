"""Records this very process, and the actors of a Ray connection that it makes meanwhile."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter_ns as clock

from rltrace import phases, records
from rltrace.capture import calibration, rundir
from rltrace.capture.keeper import keeping
from rltrace.capture.launcher import observing
from rltrace.probe import start
from rltrace.probe.job import Job
from rltrace.probe.recorder import Recorder, recorder

ALREADY_CONNECTED = (
    "Ray was already connected, so its actors cannot be traced; "
    "call ray.shutdown() first, and build the algorithm inside the block"
)


def current_run() -> Path | None:
    raw = Recorder.current and Recorder.current.raw
    return raw.parent if raw else None


def program() -> Path:
    return Path(getattr(sys.modules["__main__"], "__file__", "notebook"))


@contextlib.contextmanager
def recording(directory: Path) -> Iterator[None]:
    with keeping(directory / records.RAW) as raw, _recording(raw):
        yield


@contextlib.contextmanager
def _recording(raw: Path) -> Iterator[None]:
    facts = {"program": [str(program())], "argument_count": len(sys.argv[1:])}
    rundir.write_manifest(raw, **facts, span_cost=calibration.span_cost())
    job = Job(str(raw))
    start.start(job.encode(), phases.DRIVER)
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        print(f"rltrace: {ALREADY_CONNECTED}", file=sys.stderr)
        recorder().problem(ALREADY_CONNECTED)
    status = 1
    try:
        with observing(job):
            yield
        status = 0
    finally:
        start.stop()
        rundir.write_ending(raw, status, clock())
        _freeze(raw)


def _freeze(raw: Path) -> None:
    """Actors live on after the block. Leave them writing to files that are not the run's."""
    for lane in raw.glob(f"*/{records.LANE_PREFIX}*"):
        with contextlib.suppress(OSError):
            Path(shutil.copyfile(lane, lane.with_name("copy"))).replace(lane)
