"""The raw format, shared by its writer and its reader. docs/architecture.md describes it."""

import struct
from typing import NamedTuple

FORMAT = 1

RAW = "raw"
MANIFEST = "run.json"
ENDING = "ending.json"
NOTES = "notes.jsonl"
COUNTERS = "counters.bin"
PROCESS_PREFIX = "process-"
MONITOR_PREFIX = "monitor-"
NODE_PREFIX = "node-"  # a copy of another machine's raw/
STACKS_PREFIX = "stacks-"
SAMPLES = "samples.bin"
LANE_PREFIX = "lane-"

# A lane file starts with one slot per node of the thread's call tree, updated in place.
# Slot 0 is the root; its OPENED is when the lane began, and its TAG the errno of a failed write.
CALLS, TOTAL, WORST, OPENED, TAG, ORIGIN = range(6)
SLOT_FIELDS = 6
SLOT_BYTES = 8 * SLOT_FIELDS
TABLE_BYTES = 128 << 10
MAX_NODES = TABLE_BYTES // SLOT_BYTES
ORIGIN_SHIFT = 32  # ORIGIN is (parent node << ORIGIN_SHIFT) | site number; sites count from 1.

# A log of (a, b, c, subject, type) follows. The type comes last, so a torn record reads as empty.
RECORD = struct.Struct("<qqqII")
SPAN = 1  # start, end, tag, node
STEP = 2  # start, end, CPU time or UNKNOWN, node: a span of a per-step phase
TALLY = 3  # calls so far, time so far, worst since the last tick, node
TICK = 4  # time, thread CPU time, rltrace's own time so far, 1 if the block was inspected
VALUE = 5  # in COUNTERS: time, value, 0, counter; in SAMPLES: start, stack, length, thread
CUT = 6  # like SPAN, for one that an interrupt or an exit unwound; it is no finished call
DEVICE = 7  # start and end on the GPU, start on the host, node
UNKNOWN = -1

# Kinds of site. PLAIN and INSPECTED spans can occur on every step; the others are coarse.
PLAIN = ""
INSPECTED = "inspected"  # timed in windows only, so its totals are samples
USER = "user"  # a PLAIN span named by the user
COARSE = "coarse"
STAGE = "stage"  # sampling or learning: windows of detail open here
CYCLE = "cycle"  # an iteration; its tag is 1 + env steps once it has succeeded
CALL = "call"  # submits a remote call; its tag names the task
TASK = "task"  # executes a remote call; its tag names the task
POLL = "poll"  # an asynchronous algorithm's loop; its own time is waiting
OVERLAP = "overlap"  # evaluation, while an OFFLOADED span trains on another thread
OFFLOADED = "offloaded"
GAUGE = "gauge"  # no span: its calls are readings, its time is their sum

FINE_KINDS = (PLAIN, INSPECTED, USER)
OUTLINE_KINDS = (STAGE, CYCLE)

# Gauges
QUEUE_DEPTH = "learner queue"
STEPS_DROPPED = "steps dropped"
STEPS_TRAINED = "steps trained"
SAMPLE_BYTES = "bytes of samples packed"
WEIGHT_BYTES = "bytes of weights packed"

# The one setting that is not RLlib's: how many threads torch uses in the algorithm's process
TORCH_THREADS = "torch_threads"

# Whom a wait is for, where that is not an actor id
CHILDREN = "children"


class Site(NamedTuple):
    """What a span stands for."""

    phase: str
    detail: str = ""
    kind: str = PLAIN
    file: str = ""
    line: int = 0
    function: str = ""
    rows: int = 1  # how many calls one span counts as
    training: int = 0  # which of this process's algorithms, counted from 1
    peer: str = ""  # an actor, or one of the group of actors, that is waited for


# Counters. Times are nanoseconds so far, so that any two samples give an exact mean.
PROCESS_CPU = "CPU time"
PROCESS_RUN_QUEUE = "run-queue time"  # of the main thread: ready to run, but with no core
PROCESS_MEMORY = "memory"  # bytes not shared with other processes
HELPER_CPU = "helper CPU time"  # of the processes that it started, Ray's apart
HELPER_RUN_QUEUE = "helper run-queue time"
NODE_CPU = "node CPU time"
NODE_MEMORY = "node memory"
GPU_UTILISATION = "GPU utilisation"  # percent
GPU_MEMORY = "GPU memory"
GPU_POWER = "GPU power"  # milliwatts
GPU_CLOCK = "GPU clock"  # of its multiprocessors, in MHz
GPU_THROTTLE = "GPU throttle reasons"  # NVML's bit mask
GPU_FOREIGN_MEMORY = "GPU memory of other programs"
PROCESS_GPU_MEMORY = "GPU memory of the process"


class Frame(NamedTuple):
    """One line of a sampled stack."""

    function: str
    file: str
    line: int
