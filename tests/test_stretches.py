"""py-spy's failed reads go to stacks that change fast, not to the one before them."""

import json
from collections import Counter

from rltrace.capture.stretches import by_thread

PERIOD = 10**7
FAILURE = (
    "[1970-01-01T00:00:{:012.9f}Z WARN  py_spy] Failed to get stack trace from 1: "
    "Failed to call get_stack_trace for thread {}\n"
)


def samples_by_leaf(stacks, failures):
    """One stack for each period, as py-spy's chrometrace has them."""
    events = []
    for number, stack in enumerate(stacks):
        for phase, time in (("B", number), ("E", number + 1)):
            events += [
                {"ph": phase, "name": name, "tid": 7, "ts": time * PERIOD // 1000,
                 "args": {"filename": "a.py", "line": 1}}
                for name in ("thread", *stack)
            ]  # fmt: skip
    log = "".join(FAILURE.format(*failure) for failure in failures)
    found = Counter()
    for start, end, stack in by_thread(json.dumps(events), log, 0, PERIOD // 2)["thread"]:
        found[stack[-1].function] += (end - start) / PERIOD
    return found


def test_failed_and_cut_off_reads_are_made_up_for():
    stacks = [("main", "slow")] * 97 + [("main", "quick"), ("cut off",), ("main", "slow")]
    own, another_threads = [(0.105, 7), (0.505, 7)], [(0.305, 8)]
    assert samples_by_leaf(stacks, own + another_threads) == {"slow": 97, "quick": 3}


def test_without_a_fleeting_stack_nothing_moves():
    assert samples_by_leaf([("main", "slow")] * 10, [(0.055, 7)]) == {"slow": 10}
