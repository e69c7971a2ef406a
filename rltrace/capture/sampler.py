"""Samples stacks into raw/, in short segments so that a kill loses little."""

import contextlib
import itertools
import json
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from rltrace import phases, records
from rltrace.capture import pyspy
from rltrace.capture.landmarks import landmarks
from rltrace.capture.stretches import Stretch
from rltrace.capture.thrift import Thrift
from rltrace.probe.store import Log, note_if_possible

SEGMENT_SECONDS = 5
LOOK_EVERY_SECONDS = 0.25
PAUSE_DOUBLES_EVERY = 2 << 20  # bytes; segments grow rarer, so the files grow ever more slowly
AT_ONCE = {phases.ENV_RUNNER: 2}  # Of any other role, one.
WORK = {phases.ITERATION, phases.SAMPLE, phases.LEARN, phases.LEARN_BATCH, phases.ENV_STEP}

Targets = dict[str, int]  # pids, by the name of the process's directory


def _seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


class Sampler:
    def __init__(self, raw: Path, choose: Callable[[], Targets], rate: int, share: float) -> None:
        """It pauses between segments so as to take no more than this share of the machine."""
        self._choose, self._rate, self._share = choose, rate, share
        self._directory = raw / f"{records.STACKS_PREFIX}{os.getpid()}"
        self._directory.mkdir()
        self._log = Log(
            self._directory / records.SAMPLES, lambda error: self._fail(f"{error.strerror}")
        )
        self._numbers: dict[str, dict[Any, int]] = defaultdict(dict)
        self._noted_bytes = 0
        self.failures: list[str] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rltrace sampler", daemon=True)
        note_if_possible(self._directory, landmarks=landmarks(), rate=rate)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        thrift = Thrift(self._share, _seconds_of_children, SEGMENT_SECONDS)
        with tempfile.TemporaryDirectory(prefix="rltrace-") as scratch:
            while not self._stopping.is_set():
                if self._segment(Path(scratch)):
                    doublings = (self._log.size + self._noted_bytes) // PAUSE_DOUBLES_EVERY
                    self._stopping.wait(max(SEGMENT_SECONDS * (2**doublings - 1), thrift.pause()))

    def _segment(self, scratch: Path) -> bool:
        """Whether there was anyone to sample."""
        recordings = {}
        try:
            for name, pid in self._choose().items():
                recordings[name] = pyspy.Recording(pid, self._rate, SEGMENT_SECONDS, scratch / name)
                recordings[name].await_start()
        except (pyspy.Failed, OSError) as error:
            self._fail(str(error))
        while not self._stopping.wait(LOOK_EVERY_SECONDS) and recordings:
            if not any(recording.running for recording in recordings.values()):
                break
        for name, recording in recordings.items():
            try:
                self._store(name, recording.finish())
            except pyspy.Failed as error:
                self._fail(str(error))
                self._stopping.wait(SEGMENT_SECONDS)
        return bool(recordings)

    def _store(self, process: str, stretches: list[tuple[str, Stretch]]) -> None:
        for name, (start, end, stack) in stretches:
            frames = tuple(self._number("frame", frame) for frame in stack)
            thread = self._number("thread", (process, name))
            self._log.append(
                records.VALUE, thread, start, self._number("stack", frames), end - start
            )

    def _number(self, kind: str, value: tuple[Any, ...]) -> int:
        numbers = self._numbers[kind]
        if value not in numbers:
            numbers[value] = len(numbers)
            note_if_possible(self._directory, **{kind: numbers[value]}, value=value)
            self._noted_bytes += len(repr(value))
        return numbers[value]

    def _fail(self, cause: str) -> None:
        # One line for one cause, however many processes it applies to.
        if all(cause.partition(": ")[2] != other.partition(": ")[2] for other in self.failures):
            self.failures.append(cause)
            note_if_possible(self._directory, problem=f"no stacks: {cause}")


class Rota:
    """Chooses a few working processes of each role, and others next time."""

    def __init__(self, raw: Path) -> None:
        self._raw = raw
        self._working: dict[str, tuple[str, psutil.Process]] = {}
        self._turns = itertools.count()

    def __call__(self) -> Targets:
        for directory in self._raw.glob(f"{records.PROCESS_PREFIX}*"):
            if directory.name not in self._working:
                with contextlib.suppress(OSError, psutil.Error, json.JSONDecodeError):
                    self._look_at(directory)
        by_role = defaultdict(list)
        for name, (role, process) in self._working.items():
            if process.is_running():
                by_role[role].append((name, process.pid))
        turn, chosen = next(self._turns), Targets()
        for role, members in by_role.items():
            count = AT_ONCE.get(role, 1)
            chosen.update(members[(turn * count + i) % len(members)] for i in range(count))
        return chosen

    def _look_at(self, directory: Path) -> None:
        """Start-up is not worth sampling, so a process counts once it has begun its real work."""
        notes = [json.loads(line) for line in (directory / records.NOTES).read_bytes().splitlines()]
        if any(note.get("phase") in WORK or note.get("kind") == records.USER for note in notes):
            roles = [note["role"] for note in notes if "role" in note]
            self._working[directory.name] = (
                (roles or [phases.ENV])[-1],
                psutil.Process(notes[0]["pid"]),
            )
