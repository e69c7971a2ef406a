"""Drives the real recorder with a clock that the test sets."""

import contextlib
import json
from unittest import mock

from rltrace import records
from rltrace.probe import lane as lane_module
from rltrace.probe.recorder import Recorder, this_thread
from rltrace.records import Site


class Clock:
    def __init__(self):
        self.now = 1

    def __call__(self):
        return self.now


class Process:
    """One thread of a made-up process, with a clock of its own."""

    def __init__(self, raw, clock, **identity):
        self.clock, self.now = clock, 1000
        self.recorder = Recorder(raw, lambda on: None)
        clock.now = self.now
        this_thread.lane = None
        self.lane = self.recorder.lane()
        self.recorder.note(**identity)
        this_thread.lane = None

    def note_training(self, settings):
        self.recorder.note(
            training=1, algorithm="PPO", bases=["PPO"], of_trial=None, asynchronous=False,
            settings=settings,
        )  # fmt: skip

    def spend(self, seconds):
        self.now += round(seconds * 1e9)

    def begin(self, phase, kind=records.PLAIN, **details):
        node = self.recorder.node(self.lane.node, Site(phase, kind=kind, **details))
        self.clock.now = self.now
        return node, node.enter()

    @contextlib.contextmanager
    def span(self, phase, kind=records.PLAIN, tag=0, **details):
        node, start = self.begin(phase, kind, **details)
        yield
        node.tag(tag)
        self.clock.now = self.now
        node.exit(start)

    def step(self, phase, seconds, kind=records.PLAIN, **details):
        with self.span(phase, kind, **details):
            self.spend(seconds)


@contextlib.contextmanager
def run_directory(directory):
    """Yields a function that makes processes."""
    raw = directory / records.RAW
    raw.mkdir(parents=True)
    manifest = {
        "format": 1,
        "program": ["made_up.py"],
        "argument_count": 0,
        "began": 0,
        "launcher": {"pid": 0, "created": 0},
    }
    (raw / records.MANIFEST).write_text(json.dumps(manifest))
    clock = Clock()
    with mock.patch.object(lane_module, "clock", clock):
        yield lambda **identity: Process(raw, clock, **identity)
    (raw / records.ENDING).write_text(json.dumps({"exit_code": 0, "ended": clock.now}))


def take_turns(
    make, step_seconds, iterations, rounds=1, steps=10, learn_seconds=0.05, each_iteration=bool
):
    """A synchronous algorithm; `step_seconds` has one env step time for each runner."""
    driver = make(role="driver")
    driver.note_training({})
    runners = []
    for index in range(1, len(step_seconds) + 1):
        runners.append(make(role="env_runner", actor=f"r{index}", index=index))
        driver.recorder.note(called=f"r{index}", class_name="Runner", training=1)
    for _ in range(iterations):
        tag = 1 + rounds * steps * len(runners)
        with driver.span("iteration", records.CYCLE, tag, training=1):
            for _ in range(rounds):
                for runner, seconds in zip(runners, step_seconds, strict=True):
                    runner.now = driver.now
                    with runner.span("sample", records.STAGE):
                        for _ in range(steps):
                            runner.step("env.step", seconds)
                            runner.step("inference", 1e-4)
                with driver.span("wait", records.COARSE, peer="r1"):
                    driver.now = max(runner.now for runner in runners)
                with driver.span("learn", records.STAGE):
                    driver.step("learn.backward", learn_seconds)
        each_iteration()
