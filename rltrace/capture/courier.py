"""Brings the records of a cluster's other machines into raw/ while the job runs.

A process of its own, because Ray ends a client whose cluster goes away. It finishes when its
input closes, which also happens if the launcher is killed.
"""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

from rltrace.capture.cluster import START_SECONDS, Cluster
from rltrace.probe.job import ADDRESS_FILE, VARIABLE, Job
from rltrace.probe.shipping import PACKAGE

PULL_EVERY_SECONDS = 2
LOOK_EVERY_SECONDS = 1
SECONDS_TO_FINISH = 60


class Courier:
    """Starts the process as soon as the script has joined a cluster that was there before it."""

    def __init__(self, job: Job) -> None:
        self._job, self._address = job, Path(job.raw, ADDRESS_FILE)
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._await_address, name="rltrace courier", daemon=True
        )
        self._thread.start()

    def _await_address(self) -> None:
        while not self._address.exists():
            if self._stopping.wait(LOOK_EVERY_SECONDS) and not self._address.exists():
                return
        path = os.pathsep.join([str(PACKAGE.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | {VARIABLE: self._job.encode(), "PYTHONPATH": path},
            cwd=self._job.raw,  # Nothing in the user's directory is to shadow a module.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the script.
        )

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=SECONDS_TO_FINISH)
            self._process.kill()
        self._address.unlink(missing_ok=True)


def main(job: Job) -> None:
    raw, ended = Path(job.raw), threading.Event()

    def await_end() -> None:
        os.read(0, 1)
        ended.set()

    threading.Thread(target=await_end, daemon=True).start()
    cluster = Cluster((raw / ADDRESS_FILE).read_text(), raw, job.token)
    while True:
        last = ended.is_set()
        newcomers = cluster.newcomers(START_SECONDS if last else 0.5)
        cluster.lend_pyspy(newcomers if job.stacks else [])
        for machine in newcomers:
            machine.mirror_into(raw)
            machine.ask("observe", job.stacks)
        if last:
            cluster.finish(raw)
            return cluster.clean_up()
        cluster.pull(raw)
        ended.wait(PULL_EVERY_SECONDS)


if __name__ == "__main__":
    main(Job.decode(os.environ[VARIABLE]))
