"""Finds running RLlib jobs on this machine from the process table alone.

Nothing is asked of Ray or of the actors, so it works without a dashboard and when they hang.
"""

import contextlib
import itertools
import os
import re
import socket
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from rltrace import phases, records
from rltrace.capture import pyspy

ACTOR_TITLE = re.compile(r"ray::(?!IDLE|DashboardAgent|RuntimeEnvAgent)([^.\s]+)")
WORKER_LOG = re.compile(r"worker-[0-9a-f]+-(?P<job>[0-9a-f]{8})-(?P<pid>\d+)\.out$")
DRIVER_LOG = re.compile(r"python-core-driver-(?P<job>[0-9a-f]{8})f+_(?P<pid>\d+)\.log$")

ROLE_OF_CLASS = {
    r"Runner|RolloutWorker": phases.ENV_RUNNER,
    r"Learner$|^_WrappedExecutable$": phases.LEARNER,
    r"^AggregatorActor$": phases.AGGREGATOR,
    r"^_Remote\w+Env$": phases.ENV,
    r"^(A?PPO|IMPALA|DQN|SAC|BC|MARWIL|CQL|IQL|TQC|DreamerV3|ImplicitFunc)$": phases.ALGORITHM,
    r"^Rltrace": phases.WORKER,
}
# For a user's subclass under a name of its own: what its stack passes through.
ROLE_OF_FILE = {"ray/tune/trainable/": phases.ALGORITHM, "ray/rllib/env/": phases.ENV_RUNNER}


@dataclass(frozen=True)
class Actor:
    node: str
    pid: int
    role: str
    name: str


@dataclass
class LiveJob:
    key: str  # the same on every machine
    actors: list[Actor] = field(default_factory=list)
    script: str = "a driver elsewhere"
    run: Path | None = None  # where rltrace records it
    trains_in_driver: bool = False

    @property
    def pid(self) -> int:
        return self.actors[0].pid


def live_jobs() -> list[LiveJob]:
    """One for each of Ray's or rltrace's processes here; `rllib_jobs` puts them together."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        program = (process.info["cmdline"] or [""])[0]
        title = ACTOR_TITLE.match(program)
        if process.pid != os.getpid() and (title or "python" in program.lower()):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(_look_at(process, title[1] if title else ""))
    return list(filter(None, found))


def rllib_jobs(parts: list[LiveJob]) -> list[LiveJob]:
    jobs: dict[str, LiveJob] = {}
    for part in sorted(
        parts, key=lambda p: (phases.ROLES.index(p.actors[0].role), p.actors[0].node, p.pid)
    ):
        # The driver comes first, and knows the script and the run.
        jobs.setdefault(part.key, replace(part, actors=[])).actors += part.actors
    return [
        replace(job, actors=_named(job.actors))
        for job in sorted(jobs.values(), key=lambda job: job.pid)
        if job.run
        or job.trains_in_driver
        or {a.role for a in job.actors} - {phases.DRIVER, phases.WORKER}
    ]


def shared_cluster() -> str | None:
    """The address of a cluster that no script here has started, and so may have more machines."""
    for process in psutil.process_iter(["name", "cmdline"]):
        words = process.info["cmdline"] or []
        addresses = [word.partition("=")[2] for word in words if word.startswith("--gcs-address=")]
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "raylet" and addresses and not _is_driver(process.parent()):
                return str(addresses[0])
    return None


def _is_driver(process: psutil.Process | None) -> bool:
    """Of a script, as opposed to a program that starts a cluster for others and says where."""
    is_connected = process and any(DRIVER_LOG.search(file.path) for file in process.open_files())
    return bool(is_connected) and "RAY_ADDRESS" not in os.environ


def _look_at(process: psutil.Process, class_name: str) -> LiveJob | None:
    def job(key: object, role: str) -> LiveJob:
        return LiveJob(str(key), [Actor(socket.gethostname(), process.pid, role, class_name)])

    try:
        files = [file.path for file in process.open_files()]
    except psutil.AccessDenied:  # Another user's: its raylet is all that tells its job apart.
        return job(process.ppid(), _role(process, class_name)) if class_name else None
    log = next(filter(None, map((WORKER_LOG if class_name else DRIVER_LOG).search, files)), None)
    run = _run_of(process.pid, files)
    if not log and not run:
        return None
    key = (Path(log.string).parents[1].name, _job_id(log)) if log else run
    if log and int(log["pid"]) == process.ppid():  # A fork, such as an async vector env's.
        return job(key, phases.ENV)
    if class_name:
        return job(key, _role(process, class_name))
    words = process.cmdline()
    # Nothing else of a command line is kept, as it may hold secrets.
    names = (
        word for flag, word in itertools.pairwise(words) if flag == "-m" or word.endswith(".py")
    )
    script = next(names, "python")
    # With local runners and learner, only the driver's stack tells that it runs RLlib.
    trains = not run and any("ray/rllib/" in file for file in _files_on_stack(process))
    return replace(job(key, phases.DRIVER), script=script, run=run, trains_in_driver=trains)


def _run_of(pid: int, files: list[str]) -> Path | None:
    """Where it records. The launcher has lanes open too, but not its own."""
    own = f"{records.PROCESS_PREFIX}{pid}-*/{records.LANE_PREFIX}*"
    for raw in (path.parents[1] for path in map(Path, files) if path.match(own)):
        if (raw / records.MANIFEST).exists() and not (raw / records.ENDING).exists():
            return raw.parent
    return None


def _job_id(log: re.Match[str]) -> str:
    """A worker that was started ahead of need has it only in its log's first line."""
    with contextlib.suppress(OSError), Path(log.string).open("rb") as file:
        if stated := re.search(rb"^:job_id:(\w+)", file.read(4096), re.MULTILINE):
            return stated[1].decode()
    return log["job"]


def _files_on_stack(process: psutil.Process) -> list[str]:
    with contextlib.suppress(pyspy.Failed):
        return [frame.file for stack in pyspy.dump(process.pid).values() for frame in stack]
    return []


def _role(process: psutil.Process, class_name: str) -> str:
    for pattern, role in ROLE_OF_CLASS.items():
        if re.search(pattern, class_name):
            return role
    files = _files_on_stack(process)
    roles = (role for part, role in ROLE_OF_FILE.items() if any(part in file for file in files))
    return next(roles, phases.WORKER)


def _named(actors: list[Actor]) -> list[Actor]:
    """RLlib's own numbers cannot be read from outside, so actors are numbered by pid."""
    bases = [
        a.name if a.role == phases.WORKER and a.name else a.role.replace("_", " ") for a in actors
    ]
    totals, seen, named = Counter(bases), Counter[str](), []
    for actor, base in zip(actors, bases, strict=True):
        seen[base] += 1
        numbered = totals[base] > 1 or actor.role == phases.ENV_RUNNER
        named.append(replace(actor, name=f"{base} {seen[base]}" if numbered else base))
    return named
