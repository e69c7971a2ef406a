"""Samples the CPU, memory and GPU counters of this node and of its traced processes."""

import contextlib
import functools
import os
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter_ns as clock

import psutil

from rltrace import records
from rltrace.capture import machine
from rltrace.capture.family import Family
from rltrace.capture.nvml import Gpus
from rltrace.probe.store import Log, note_if_possible

FIRST_INTERVAL, SETTLED_INTERVAL = 0.2, 0.5
SETTLED_AFTER = 50  # samples without a new process
INTERVAL_DOUBLES_EVERY = 2 << 20  # bytes, so the file grows with the logarithm of the run's length

FAMILY_SCANS = (1, 4, 8, 16, 32, 64, 128)  # in samples since a new process appeared

Reading = tuple[str, str | int, int]  # counter, whose it is, value


class Monitor:
    def __init__(self, raw: Path) -> None:
        self._raw = raw
        self._directory = raw / f"{records.MONITOR_PREFIX}{os.getpid()}"
        self._directory.mkdir()
        self._log = Log(self._directory / records.COUNTERS, self._cannot_write)
        self._numbers: dict[tuple[str, str | int], int] = {}
        self._seen: set[str] = set()
        self._alive: dict[str, psutil.Process] = {}
        self._helpers: dict[str, list[psutil.Process]] = {}
        self._helped: dict[str, dict[psutil.Process, tuple[int, int]]] = defaultdict(dict)
        self._samples_since_news = 0
        self.cluster: list[psutil.Process] = []  # Ray's processes, if the job started Ray
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rltrace monitor", daemon=True)
        note_if_possible(self._directory, node=socket.gethostname(), **machine.describe())

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=2)  # NVML can hang on a broken GPU.

    def _run(self) -> None:
        gpus = Gpus(functools.partial(note_if_possible, self._directory))
        while True:
            stopping = self._stopping.is_set()
            self._discover()
            settled = self._samples_since_news > SETTLED_AFTER
            interval = SETTLED_INTERVAL if settled else FIRST_INTERVAL
            interval *= 2 ** (self._log.size / INTERVAL_DOUBLES_EVERY)
            pids = {process.pid: name for name, process in self._alive.items()}
            of_hosts = [
                (*reading, clock())
                for source in (self._of_node, self._of_processes)
                for reading in source()
            ]
            for name, owner, value, time in (*of_hosts, *gpus.read(pids, interval)):
                self._log.append(records.VALUE, self._number(name, owner), time, value, 0)
            if stopping:
                return
            self._stopping.wait(interval)

    def _discover(self) -> None:
        for name in self._new_names():
            self._seen.add(name)
            if name.startswith(records.PROCESS_PREFIX):
                self._samples_since_news = 0
                with contextlib.suppress(psutil.Error):
                    self._alive[name] = psutil.Process(int(name.split("-")[1]))

        # The process table can be long, so it is read ever more rarely while the job is settled.
        self._samples_since_news += 1
        if (
            self._samples_since_news in FAMILY_SCANS
            or self._samples_since_news % FAMILY_SCANS[-1] == 0
        ):
            family = Family()
            self._helpers = {name: [*family.helpers(p.pid)] for name, p in self._alive.items()}
            found = [
                each for process in self._alive.values() for each in family.cluster(process.pid)
            ]
            self.cluster = found or self.cluster

    def _new_names(self) -> set[str]:
        try:
            return set(os.listdir(self._raw)) - self._seen  # noqa: PTH208 (a tenth of the cost)
        except OSError:  # The directory may be back by the next sample.
            return set()

    def _of_helpers(self, name: str) -> Iterator[Reading]:
        helped = self._helped[name]  # Those that have ended keep their last reading.
        for helper in self._helpers.get(name, ()):
            with contextlib.suppress(psutil.Error, OSError):
                helped[helper] = cpu_time(helper), _run_queue_time(helper) or 0
        if helped:
            yield records.HELPER_CPU, name, sum(cpu for cpu, _ in helped.values())
            yield records.HELPER_RUN_QUEUE, name, sum(queued for _, queued in helped.values())

    def _of_node(self) -> Iterator[Reading]:
        times, memory = psutil.cpu_times(), psutil.virtual_memory()
        busy = times.user + times.system + getattr(times, "nice", 0)
        yield records.NODE_CPU, "", int(busy * 1e9)
        yield records.NODE_MEMORY, "", memory.total - memory.available

    def _of_processes(self) -> Iterator[Reading]:
        for name, process in list(self._alive.items()):
            try:
                yield from [(counter, name, value) for counter, value in _read(process)]
                yield from self._of_helpers(name)
            except (psutil.Error, OSError):
                del self._alive[name]

    def _number(self, name: str, owner: str | int) -> int:
        if (name, owner) not in self._numbers:
            self._numbers[name, owner] = len(self._numbers)
            note_if_possible(
                self._directory, counter=self._numbers[name, owner], name=name, of=owner
            )
        return self._numbers[name, owner]

    def _cannot_write(self, error: OSError) -> None:
        note_if_possible(
            self._directory, problem=f"some counters could not be written ({error.strerror})"
        )


def _read(process: psutil.Process) -> Iterator[tuple[str, int]]:
    with process.oneshot():
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(process.pid)
        yield records.PROCESS_CPU, cpu_time(process)
        yield records.PROCESS_MEMORY, private_memory(process)
    if (queued := _run_queue_time(process)) is not None:
        yield records.PROCESS_RUN_QUEUE, queued


def private_memory(process: psutil.Process) -> int:
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def cpu_time(process: psutil.Process) -> int:
    times = process.cpu_times()
    return int((times.user + times.system) * 1e9)


def _run_queue_time(process: psutil.Process) -> int | None:
    try:
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1])
    except FileNotFoundError:  # Linux only.
        return None
