"""One process's recording: its directory, its notes, and a lane for each thread."""

import errno
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns as clock
from typing import Any, NoReturn

from rltrace import records
from rltrace.probe.lane import UNTIMED, Lane, Node, Untimed
from rltrace.probe.store import Log, append_note, open_table
from rltrace.records import Site

USAGE_ERROR = 2
MAX_LANES = 128  # threads recording at once; each holds two file descriptors
NODES_FOR_OUTLINES = 600  # so that the last of many algorithms still has iterations and stages
MAX_SITES = 20_000
MAX_PROBLEMS = 50
MAX_DEPTH = 100


class _ThisThread(threading.local):
    lane: Lane | None = None
    lease: "_Lease | None" = None

    def __reduce__(self) -> str:
        return "this_thread"


this_thread = _ThisThread()


class _Lease:
    """Frees a lane when its thread ends, so that short-lived threads share a few files."""

    def __init__(self, lane: Lane, free: list[Lane]) -> None:
        self._lane, self.free = lane, free

    def __del__(self) -> None:
        if not self._lane.busy:
            self.free.append(self._lane)


class Recorder:
    """Creates nothing on disk until the first span, so idle Ray workers leave no files."""

    current: "Recorder | None" = None

    def __init__(self, raw: Path | None, inspect: Callable[[bool], None]) -> None:
        self.raw, self._inspect = raw, inspect
        self._began = clock()
        self._directory: Path | None = None
        self._pending: list[dict[str, Any]] = []
        self._lock = threading.RLock()
        self._sites: dict[Site, int] = {}
        self._lanes: list[Lane] = []
        self._free: list[Lane] = []
        self._nowhere = Lane(open_table(None), Log(None, self._cannot_write), inspect)
        self._nowhere.busy = True  # so that nothing is ever timed on it
        self._problems: set[str] = set()
        self._noted: dict[object, object] = {}

    def note(self, **note: Any) -> None:
        with self._lock:
            if self._directory is None:
                self._pending.append(note)
                return
            try:
                append_note(self._directory / records.NOTES, note)
            except OSError as error:
                self._cannot_write(error)

    def is_news(self, topic: object, state: object = True) -> bool:
        """Whether this recording has yet to be told that the topic is in this state."""
        changed = self._noted.get(topic) != state
        self._noted[topic] = state
        return changed

    def refuse(self, message: str) -> NoReturn:
        """End the script before it trains. The launcher prints the message."""
        self.note(refused=message)
        raise SystemExit(USAGE_ERROR)

    def problem(self, text: str) -> None:
        """Tell the report, once, about something that went unrecorded."""
        if text not in self._problems and len(self._problems) < MAX_PROBLEMS:
            self._problems.add(text)
            self.note(problem=text)

    def lane(self) -> Lane:
        lane = this_thread.lane
        if lane is None or not this_thread.lease or this_thread.lease.free is not self._free:
            with self._lock:
                lane = this_thread.lane = self._free.pop() if self._free else self._new_lane()
                this_thread.lease = _Lease(lane, self._free)
                lane.node = lane.root
        return lane

    def number_of(self, lane: Lane) -> int:
        return self._lanes.index(lane) if lane in self._lanes else 0

    def node(self, parent: Node, site: Site) -> Untimed:
        lane = parent.lane
        outline = site.kind in records.OUTLINE_KINDS
        if site not in parent.children and (
            len(lane.nodes) >= records.MAX_NODES - (0 if outline else NODES_FOR_OUTLINES)
            or (site not in self._sites and len(self._sites) >= MAX_SITES)
            or len(ancestors(parent)) > MAX_DEPTH
        ):
            self.problem("too many distinct or nested spans; the rest count as their callers")
            return UNTIMED
        return lane.child(parent, site, self._number(site))

    def gauge(self, name: str, value: int) -> None:
        """Add a reading to a sum, which ticks then copy to the log like any other total."""
        lane = self.lane()
        node = self.node(lane.root, Site(name, kind=records.GAUGE))
        if isinstance(node, Node) and not lane.busy:
            node.add(1, value)

    def detach(self) -> None:
        """Stop touching the files: in a forked child they are the parent's."""
        for lane in self._lanes:
            lane.detach()
        this_thread.lane = this_thread.lease = None

    def note_debugger(self) -> None:
        # debugpy and PyCharm both use pydevd. Jupyter loads it always, so ask if it is at work.
        pydevd = sys.modules.get("_pydevd_bundle.pydevd_constants")
        if getattr(pydevd, "get_global_debugger", bool)() and self.is_news("debugger"):
            self.note(debugger=True)

    def _number(self, site: Site) -> int:
        with self._lock:
            if site not in self._sites:
                self._sites[site] = len(self._sites) + 1
                self.note(site=self._sites[site], **site._asdict())
                self.note_debugger()
            return self._sites[site]

    def _new_lane(self) -> Lane:
        number = len(self._lanes)
        if number >= MAX_LANES:
            self.problem(f"more than {MAX_LANES} threads at once; the rest were not recorded")
            return self._nowhere
        try:
            path = self._lane_path(number)
            table = open_table(path)
        except OSError as error:
            path, table = None, open_table(None)
            self._cannot_write(error)
        lane = Lane(table, Log(path, self._cannot_write), self._inspect)
        self._lanes.append(lane)
        thread = threading.current_thread()
        self.note(lane=number, thread=thread.name, thread_id=threading.get_native_id())
        return lane

    def _lane_path(self, number: int) -> Path | None:
        if self.raw is None or (self.raw / records.ENDING).exists():
            return None
        if self._directory is None:
            directory = self.raw / f"{records.PROCESS_PREFIX}{os.getpid()}-{self._began}"
            directory.mkdir()
            self._directory = directory
            self.note(pid=os.getpid(), node=socket.gethostname(), began=self._began)
            for note in self._pending:
                self.note(**note)
        return self._directory / f"{records.LANE_PREFIX}{number}.bin"

    def _cannot_write(self, error: OSError) -> None:
        # A note may fail too. A slot is already on disk.
        for lane in self._lanes[:1]:
            lane.root.tag(error.errno or errno.EIO)


def ancestors(node: Node) -> list[Node]:
    """The node and its callers, innermost first, without the root."""
    chain = []
    while node.index:
        chain.append(node)
        node = node.parent
    return chain


def recorder() -> Recorder:
    """The recorder, for code that runs only in traced processes."""
    assert Recorder.current
    return Recorder.current
