"""Finds running RLlib jobs on this machine from the process table alone.

Nothing is asked of Ray or of the actors, so it works without a dashboard and when they hang.
"""

import contextlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rltrace import phases, records
from rltrace.capture import pyspy

ACTOR_TITLE = re.compile(r"ray::([^.\s]+)")
WORKER_LOG = re.compile(r"worker-[0-9a-f]+-(?P<job>[0-9a-f]{8})-\d+\.out$")
DRIVER_LOG = re.compile(r"python-core-driver-(?P<job>[0-9a-f]{8})f+_\d+\.log$")
LANE_FILE = re.compile(
    rf"(.*)[/\\]{records.RAW}[/\\]{records.PROCESS_PREFIX}[^/\\]+[/\\]{records.LANE_PREFIX}"
)

ROLE_OF_CLASS = {
    r"Runner|RolloutWorker": phases.ENV_RUNNER,
    r"Learner$|^_WrappedExecutable$": phases.LEARNER,
    r"^AggregatorActor$": phases.AGGREGATOR,
    r"^_Remote\w+Env$": phases.ENV,
    r"^(A?PPO|IMPALA|DQN|SAC|BC|MARWIL|CQL|IQL|TQC|DreamerV3|ImplicitFunc)$": phases.ALGORITHM,
}
# For a user's subclass under a name of its own: what its stack passes through.
ROLE_OF_FILE = {"ray/tune/trainable/": phases.ALGORITHM, "ray/rllib/env/": phases.ENV_RUNNER}


@dataclass
class Actor:
    process: psutil.Process
    role: str
    name: str = ""

    @property
    def pid(self) -> int:
        return self.process.pid


@dataclass
class LiveJob:
    actors: list[Actor] = field(default_factory=list)  # the driver first, if it is on this machine
    run: Path | None = None  # where rltrace records it

    @property
    def pid(self) -> int:
        return self.actors[0].pid

    @property
    def script(self) -> str:
        with contextlib.suppress(psutil.Error):
            words = self.actors[0].process.cmdline()
            if self.actors[0].role == phases.DRIVER:
                return next((word for word in words[1:] if not word.startswith("-")), "python")
        return "a driver elsewhere"


def live_jobs() -> list[LiveJob]:
    jobs: dict[object, LiveJob] = defaultdict(LiveJob)
    for process in psutil.process_iter(["cmdline"]):
        program = (process.info["cmdline"] or [""])[0]
        title = ACTOR_TITLE.match(program)
        if title or "python" in program.lower():
            with contextlib.suppress(psutil.NoSuchProcess):
                _place(process, title[1] if title else None, jobs)
    found = [job for job in jobs.values() if job.run or _uses_rllib(job)]
    for job in found:
        job.actors.sort(key=lambda actor: (phases.ROLES.index(actor.role), actor.pid))
        _name(job.actors)
    return sorted(found, key=lambda job: job.pid)


def _place(process: psutil.Process, class_name: str | None, jobs: dict[object, LiveJob]) -> None:
    if class_name in ("IDLE", "DashboardAgent", "RuntimeEnvAgent"):
        return
    try:
        files = [file.path for file in process.open_files()]
    except psutil.AccessDenied:  # Another user's: its raylet is all that tells its job apart.
        if class_name:
            jobs[process.ppid()].actors.append(Actor(process, _role(process, class_name)))
        return
    log = next(filter(None, map((WORKER_LOG if class_name else DRIVER_LOG).search, files)), None)
    lane = next(filter(None, map(LANE_FILE.match, files)), None)
    if not log and not lane:
        return
    job = jobs[lane[1] if lane else log and (Path(log.string).parent, _job_id(log))]
    job.run = Path(lane[1]) if lane else None
    role = _role(process, class_name) if class_name else phases.DRIVER
    role = phases.ENV if log and _inherited(process, log.string) else role
    job.actors.append(Actor(process, role, class_name or ""))


def _job_id(log: re.Match[str]) -> str:
    """A worker that was started ahead of need has it only in its log's first line."""
    with contextlib.suppress(OSError), Path(log.string).open("rb") as file:
        if stated := re.search(rb"^:job_id:(\w+)", file.read(4096), re.MULTILINE):
            return stated[1].decode()
    return log["job"]


def _inherited(process: psutil.Process, log: str) -> bool:
    """A fork, such as an async vector env's, holds the log file of its parent."""
    return int(re.findall(r"(\d+)\.\w+$", log)[0]) == process.ppid()


def _role(process: psutil.Process, class_name: str) -> str:
    for pattern, role in ROLE_OF_CLASS.items():
        if re.search(pattern, class_name):
            return role
    with contextlib.suppress(pyspy.Failed):
        files = [frame.file for stack in pyspy.dump(process.pid).values() for frame in stack]
        for part, role in ROLE_OF_FILE.items():
            if any(part in file for file in files):
                return role
    return phases.WORKER


def _uses_rllib(job: LiveJob) -> bool:
    if any(actor.role not in (phases.DRIVER, phases.WORKER) for actor in job.actors):
        return True
    for actor in job.actors:  # With local runners and learner, only the driver's stack tells.
        with contextlib.suppress(pyspy.Failed):
            if actor.role == phases.DRIVER:
                stacks = pyspy.dump(actor.pid).values()
                return any("ray/rllib/" in frame.file for stack in stacks for frame in stack)
    return any(actor.role == phases.DRIVER for actor in job.actors)


def _name(actors: list[Actor]) -> None:
    """RLlib's own numbers cannot be read from outside, so actors are numbered by pid."""
    bases = [
        a.name if a.role == phases.WORKER and a.name else a.role.replace("_", " ") for a in actors
    ]
    totals, seen = Counter(bases), Counter[str]()
    for actor, base in zip(actors, bases, strict=True):
        seen[base] += 1
        numbered = totals[base] > 1 or actor.role == phases.ENV_RUNNER
        actor.name = f"{base} {seen[base]}" if numbered else base
