"""One thread's recording: a call tree of exact totals, and a log that thins as it grows.

Every span adds to its node's slot. A tick copies the totals that changed into the log, which cuts
the thread's life into blocks whose split by phase is exact. Single spans are kept when they are
long, rare, or inside a window.
"""

from collections.abc import Callable
from time import perf_counter_ns as clock
from time import thread_time_ns
from typing import Protocol

from rltrace import phases, records
from rltrace.probe.store import Log, slots_in
from rltrace.records import CALLS, OPENED, ORIGIN, SLOT_FIELDS, TAG, TOTAL, WORST, Site

MILLISECOND = 1_000_000

# The grain is the shortest block, and the shortest span that is always kept. It doubles with
# each GRAIN_DOUBLES_EVERY bytes, so a log grows with the logarithm of the run's length.
FIRST_GRAIN = 5 * MILLISECOND
GRAIN_DOUBLES_EVERY = 256 << 10
GRAINS_PER_BLOCK = 20  # A block ends at this age even if no coarse span begins or ends.
OUTLIER_FACTOR = 10
ALWAYS = -1  # a limit that every span exceeds

# Coarse spans below the grain come out of an allowance, in bursts so that they stay contiguous.
BURST_SPANS = 2000
GRAINS_PER_BURST = 4000

WINDOW_SPANS = 1000
FIRST_WINDOW_GAP = 1000 * MILLISECOND
WINDOW_GAP_GROWTH = 1.2

# Up to this log size each iteration gets blocks of its own; then iterations share them.
EXACT_ITERATIONS_BYTES = 48 << 20


class Stopwatch(Protocol):
    """A second clock for the spans in windows."""

    def started(self, node: "Node") -> None: ...
    def ended(self, node: "Node", start: int) -> None: ...
    def catch_up(self, node: "Node") -> None: ...
    def failed(self, error: Exception) -> None: ...


class Untimed:
    """Stands in for a node where a call is not to be timed."""

    __slots__ = ()

    @property
    def timed(self) -> "Node | None":
        """The node behind this, if there is one."""
        return self if isinstance(self, Node) else None

    def enter(self) -> int:
        return 0

    def exit(self, start: int) -> None:
        pass

    def tag(self, value: int) -> None:
        pass

    def raised(self, error: BaseException, start: int) -> "Untimed":
        """Returns the node that is left to exit."""
        return self


UNTIMED = Untimed()


class Node(Untimed):
    """A site, reached by one chain of callers. `enter` and `exit` are the hot path."""

    __slots__ = ("calls", "children", "cpu", "index", "lane", "limit", "parent", "site", "slot",
                 "tallied", "total", "worst")  # fmt: skip

    def __init__(self, lane: "Lane", parent: "Node | None", site: Site) -> None:
        self.lane = lane
        self.parent = parent or self
        self.site = site
        self.index = len(lane.nodes)
        self.slot = lane.table[self.index * SLOT_FIELDS : (self.index + 1) * SLOT_FIELDS]
        self.children: dict[Site, Node] = {}
        self.calls = self.total = 0  # as in the slot, which is slower to read
        self.tallied = 0
        self.worst = 0  # since the last tick
        self.limit = ALWAYS  # A longer span leaves the hot path.
        self.cpu = 0
        lane.nodes.append(self)

    def enter(self) -> int:
        lane = self.lane
        if lane.window:
            if lane.stopwatch:
                lane.on_stopwatch(lane.stopwatch.started, self)
            if self.site.kind != records.INSPECTED:
                self.cpu = thread_time_ns()
        lane.node = self
        self.slot[OPENED] = start = clock()
        return start

    def exit(self, start: int) -> None:
        end = clock()
        elapsed = end - start
        slot = self.slot
        slot[OPENED] = 0
        slot[CALLS] = self.calls = self.calls + 1
        slot[TOTAL] = self.total = self.total + elapsed
        lane = self.lane
        lane.node = self.parent
        if elapsed > self.limit or end > lane.alarm:
            self._look_closer(start, end)

    def _look_closer(self, start: int, end: int) -> None:
        elapsed, lane = end - start, self.lane
        if elapsed > self.worst:
            self.worst = elapsed
            if elapsed > self.slot[WORST]:
                self.slot[WORST] = elapsed
        is_ordinary = elapsed < FIRST_GRAIN and end <= lane.alarm
        if is_ordinary and type(self) is Node:
            self.limit = elapsed
        elif not is_ordinary or end >= lane.calm_until or self.site.kind in records.OUTLINE_KINDS:
            lane.guarded(self.finished, start, end)

    def add(self, calls: int, total: int) -> None:
        self.slot[CALLS] = self.calls = self.calls + calls
        self.slot[TOTAL] = self.total = self.total + total

    def tag(self, value: int) -> None:
        self.slot[TAG] = value

    def raised(self, error: BaseException, start: int) -> Untimed:
        # Ctrl-C and SIGTERM unwind the stack. A task ends so whenever its actor retires.
        if not isinstance(error, KeyboardInterrupt | SystemExit) or self.site.kind == records.TASK:
            return self
        lane, end = self.lane, clock()
        self.slot[OPENED] = 0
        self.add(0, end - start)
        lane.node = self.parent
        lane.guarded(lane.log.append, records.CUT, self.index, start, end, self.slot[TAG])
        return UNTIMED

    def finished(self, start: int, end: int) -> None:
        lane, elapsed = self.lane, end - start
        # Collections would fill a window with nothing but themselves while modules load.
        if lane.window and (lane.inspecting or self.site.phase != phases.GC):
            cpu = thread_time_ns() - self.cpu if self.cpu else records.UNKNOWN
            if lane.stopwatch:
                lane.on_stopwatch(lane.stopwatch.ended, self, start)
            # RLlib makes dozens of metrics calls a step; their totals say all there is to say.
            if self.site.kind != records.INSPECTED or self.site.detail:
                lane.keep_for_free(records.STEP, self.index, start, end, cpu)
            lane.count_in_window(end)
        elif elapsed >= lane.grain and self._stands_out(elapsed):
            lane.log.append(records.STEP, self.index, start, end, records.UNKNOWN)
        self.cpu = 0
        if not lane.inspecting and end - lane.ticked >= lane.longest_block:
            lane.tick(end)
            if lane.stopwatch:
                lane.on_stopwatch(lane.stopwatch.catch_up, self)
            if not lane.staged and not lane.window and lane.window_is_due(lane.root, end):
                lane.open_window()

    def _stands_out(self, elapsed: int) -> bool:
        others, their_time = self.calls - 1, self.total - elapsed
        is_outlier = elapsed == self.worst and elapsed * others >= OUTLIER_FACTOR * their_time
        return is_outlier or elapsed >= self.lane.longest_block


class CoarseNode(Node):
    """A node whose edges may end a block."""

    __slots__ = ()

    def enter(self) -> int:
        start, lane = clock(), self.lane
        if start - lane.ticked >= lane.grain or self.site.kind in records.OUTLINE_KINDS:
            lane.guarded(self.beginning, start)
        lane.node = self
        self.slot[TAG] = 0
        self.slot[OPENED] = start
        return start

    def beginning(self, now: int) -> None:
        lane = self.lane
        if self.site.kind == records.STAGE:
            lane.staged = True
            if lane.window_is_due(self, now):
                lane.start_inspecting(now)
                return
        self._tick_at_edge(now)

    def finished(self, start: int, end: int) -> None:
        lane, tag = self.lane, self.slot[TAG]
        if self.site.kind == records.CYCLE:
            lane.keep_for_free(records.SPAN, self.index, start, end, tag)
        elif lane.window:
            lane.keep_for_free(records.SPAN, self.index, start, end, tag)
            lane.count_in_window(end)
        elif end - start >= lane.grain or lane.spend_allowance(end):
            lane.log.append(records.SPAN, self.index, start, end, tag)
        else:
            lane.calm_until = min(lane.next_burst, lane.ticked + lane.grain)
        if lane.inspecting and (self.parent is lane.root or self.site.kind == records.CYCLE):
            lane.close_window(end)
        if lane.stopwatch and self.site.kind in records.OUTLINE_KINDS:
            lane.on_stopwatch(lane.stopwatch.catch_up, self)
        self._tick_at_edge(end)

    def _tick_at_edge(self, now: int) -> None:
        lane = self.lane
        if self.site.kind == records.CYCLE and lane.log.size < EXACT_ITERATIONS_BYTES:
            size = lane.log.size
            lane.tick(now)
            lane.free_bytes += lane.log.size - size
        elif now - lane.ticked >= lane.grain:
            lane.tick(now)


class Lane:
    """Used by one thread at a time. `inspect(on)` switches the hooks that only windows need."""

    __slots__ = ("alarm", "allowance", "busy", "calm_until", "cost", "free_bytes", "grain",
                 "inspect", "inspecting", "log", "longest_block", "next_burst", "node", "nodes",
                 "root", "staged", "stopwatch", "table", "ticked", "window",
                 "windows")  # fmt: skip

    def __init__(self, table: memoryview, log: Log, inspect: Callable[[bool], None]) -> None:
        self.table, self.log, self.inspect = table, log, inspect
        self.nodes: list[Node] = []
        self.root = self.node = Node(self, None, Site(""))
        self.busy = self.inspecting = self.staged = False
        self.cost = self.free_bytes = self.allowance = self.next_burst = self.ticked = 0
        self.calm_until = 0  # Before this, a short coarse span is neither kept nor ends a block.
        self.stopwatch: Stopwatch | None = None
        self.windows: dict[Node, tuple[int, float]] = {}
        self.grain = self.longest_block = self.alarm = 0
        self.window = WINDOW_SPANS  # how many more spans the open window takes
        self.root.slot[OPENED] = now = clock()
        self.tick(now)

    def child(self, parent: Node, site: Site, number: int) -> Node:
        node = parent.children.get(site)
        if node is None:
            node = (Node if site.kind in records.FINE_KINDS else CoarseNode)(self, parent, site)
            node.slot[ORIGIN] = parent.index << records.ORIGIN_SHIFT | number
            parent.children[site] = node
        return node

    def guarded(self, action: Callable[..., None], *args: int) -> None:
        """Run bookkeeping, unless a collection or a signal handler has interrupted other such."""
        if self.busy:
            return
        self.busy = True
        began = clock()
        try:
            action(*args)
        finally:
            self.cost += clock() - began
            self.busy = False

    def on_stopwatch(self, action: Callable[..., None], *args: object) -> None:
        try:
            action(*args)
        except Exception as error:
            stopwatch, self.stopwatch = self.stopwatch, None
            if stopwatch:
                stopwatch.failed(error)

    def tick(self, now: int) -> None:
        if now <= self.ticked:
            return
        self._tally(self.root, now)
        self.log.append(records.TICK, self.inspecting, now, thread_time_ns(), self.cost)
        self.ticked = now
        doublings = (self.log.size - self.free_bytes) / GRAIN_DOUBLES_EVERY
        self.grain = int(FIRST_GRAIN * 2 ** min(doublings, 30))
        self.longest_block = GRAINS_PER_BLOCK * self.grain
        self.alarm = 0 if self.window else now + self.longest_block

    def _tally(self, parent: Node, now: int) -> None:
        for node in tuple(parent.children.values()):
            opened = node.slot[OPENED]
            total = node.total + (now - opened if opened else 0)
            if total + node.calls != node.tallied:
                self.log.append(records.TALLY, node.index, node.calls, total, node.worst)
                node.tallied = total + node.calls
                node.worst, node.limit = 0, ALWAYS
                if node.children:
                    self._tally(node, now)

    def spend_allowance(self, now: int) -> bool:
        if now >= self.next_burst:
            self.allowance = BURST_SPANS
            self.next_burst = now + GRAINS_PER_BURST * self.grain
        self.allowance -= 1
        return self.allowance >= 0

    def keep_for_free(self, record_type: int, subject: int, a: int, b: int, c: int) -> None:
        """Write a record that does not coarsen the grain, because its number has its own bound."""
        self.log.append(record_type, subject, a, b, c)
        self.free_bytes += records.RECORD.size

    def count_in_window(self, end: int) -> None:
        self.window -= 1
        if not self.window:
            self.close_window(end)

    def window_is_due(self, node: Node, now: int) -> bool:
        due, gap = self.windows.get(node, (0, FIRST_WINDOW_GAP))
        if now >= due:
            self.windows[node] = now + int(gap), gap * WINDOW_GAP_GROWTH + 2 * FIRST_WINDOW_GAP
        return now >= due

    def open_window(self) -> None:
        self.window, self.alarm = WINDOW_SPANS, 0

    def keep_next(self) -> None:
        """Keep the next span that ends, however short."""
        self.window, self.alarm = self.window or 1, 0

    def start_inspecting(self, now: int) -> None:
        self.tick(now)
        self.open_window()
        if not self.inspecting:
            self.inspecting = True
            self.inspect(True)

    def close_window(self, now: int) -> None:
        self.window = 0
        self.tick(now)
        self.alarm = now + self.longest_block
        if self.inspecting:
            self.inspecting = False
            self.inspect(False)

    def detach(self) -> None:
        """Stop touching the file: in a forked child it belongs to the parent."""
        self.log.detach()
        self.stopwatch = None
        self.table = slots_in(bytearray(self.table))
        for node in self.nodes:
            node.slot = slots_in(bytearray(node.slot))
