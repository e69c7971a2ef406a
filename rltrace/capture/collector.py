"""All that rltrace does on one machine beside a job. On other machines it is a Ray actor."""

import contextlib
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns as clock

import psutil

from rltrace import records
from rltrace.capture import discovery, machine, mirror, monitor, pyspy
from rltrace.capture.discovery import Actor
from rltrace.capture.nvml import Gpus
from rltrace.capture.sampler import Rota, Sampler
from rltrace.probe import janitor
from rltrace.probe.job import STEADY_FILE, STOP_FILE
from rltrace.probe.store import append_note

# Samples a second. Each takes py-spy about a millisecond, which a small machine cannot spare.
RUN_RATE_PER_CORE, RUN_RATES, ATTACH_RATE = 5, (10, 50), 100
RUN_SHARE = 0.003  # of the machine
MAX_DUMPS_AT_ONCE = 32
FLAGS = (STEADY_FILE, STOP_FILE)

Dump = dict[str, pyspy.Stack] | str  # or why there is none


@dataclass(frozen=True)
class Usage:
    at: int
    cpu_time: int
    memory_bytes: int
    gpu_memory_bytes: int | None


class Collector:
    def __init__(self, raw: Path | None = None) -> None:
        self.raw = raw or Path()
        self._source = mirror.Source(self.raw)
        self._observers: list[monitor.Monitor | Sampler] = []
        self._monitor: monitor.Monitor | None = None
        self._gpus: Gpus | None = None

    @property
    def rays_processes(self) -> list[psutil.Process]:
        """If the job started Ray."""
        return self._monitor.cluster if self._monitor else []

    def identity(self) -> tuple[str, str | None]:
        """The host's name, and the key of its scratch folder unless the run itself is here."""
        return socket.gethostname(), janitor.key_of(self.raw.parent)

    def clock(self) -> int:
        return clock()

    def jobs(self) -> list[discovery.LiveJob]:
        return discovery.live_jobs()

    def usage(self, pids: list[int]) -> dict[int, Usage]:
        self._gpus = self._gpus or Gpus(lambda **_: None)
        on_gpus, found = self._gpus.memory_by_pid(), {}
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                memory = monitor.private_memory(process)
                found[pid] = Usage(clock(), monitor.cpu_time(process), memory, on_gpus.get(pid))
        return found

    def dumps(self, pids: list[int]) -> dict[int, Dump]:
        """At nearly one moment."""

        def attempt(pid: int) -> Dump:
            try:
                return pyspy.dump(pid)
            except pyspy.Failed as error:
                return str(error) if psutil.pid_exists(pid) else f"process {pid} has ended"

        with ThreadPoolExecutor(MAX_DUMPS_AT_ONCE) as pool:
            return dict(zip(pids, pool.map(attempt, pids), strict=True))

    def lacks_pyspy(self) -> bool:
        return pyspy.installed() is None

    def take_pyspy(self, program: bytes) -> None:
        pyspy.install(self.raw.with_name("py-spy"), program)

    def observe(self, stacks: bool) -> None:
        """The traced processes that record here."""
        self._start(Sampler(self.raw, Rota(self.raw), _run_rate(), RUN_SHARE) if stacks else None)

    def attach(self, actors: list[Actor]) -> None:
        """Processes that may not be traced at all."""
        targets = {}
        for actor in actors:
            with contextlib.suppress(psutil.NoSuchProcess):
                process, began = psutil.Process(actor.pid), clock()
                directory = self.raw / f"{records.PROCESS_PREFIX}{actor.pid}-{began}"
                directory.mkdir()
                facts = {"pid": actor.pid, "node": actor.node, "began": began, "role": actor.role}
                append_note(directory / records.NOTES, facts | {"title": actor.name})
                targets[directory.name] = process

        def alive() -> dict[str, int]:
            return {name: process.pid for name, process in targets.items() if process.is_running()}

        self._start(Sampler(self.raw, alive, ATTACH_RATE, share=1))

    def _start(self, sampler: Sampler | None) -> None:
        self._monitor = monitor.Monitor(self.raw)
        self._observers = [self._monitor, *filter(None, [sampler])]
        for observer in self._observers:
            observer.start()

    def stop(self) -> None:
        while self._observers:
            self._observers.pop().stop()

    def pull(self, flags: list[str]) -> tuple[list[mirror.Piece], list[str]]:
        """What is new here. Flags that are up on either side go up on both."""
        return self._source.news(), raise_flags(self.raw, flags)

    def clean_up(self) -> None:
        if janitor.is_scratch(self.raw.parent):
            shutil.rmtree(self.raw.parent, ignore_errors=True)


def _run_rate() -> int:
    least, most = RUN_RATES
    return min(max(round(RUN_RATE_PER_CORE * machine.usable_cores()), least), most)


def raise_flags(raw: Path, flags: list[str]) -> list[str]:
    for flag in set(flags).intersection(FLAGS):
        (raw / flag).touch()
    return [flag for flag in FLAGS if (raw / flag).exists()]
