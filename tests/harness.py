"""Runs the real command in a sandboxed HOME, and reads back what it wrote."""

import compileall
import contextlib
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "tests" / "scripts"
EXAMPLES = ROOT / "examples"
RLTRACE = (sys.executable, "-m", "rltrace")
TIMEOUT = 600

# As an installation does. Where Python may not cache bytecode, every command would compile it anew.
compileall.compile_dir(ROOT / "rltrace", quiet=2)


@contextlib.contextmanager
def offline_environment():
    """Variables that keep Ray on loopback.

    Even with usage statistics off, Ray asks cloud metadata addresses which cloud it is on,
    unless HOME holds a bootstrap file. Ray's socket paths need a short directory.
    """
    home = Path(tempfile.mkdtemp(prefix="rl"))
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    try:
        yield os.environ | {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
    finally:
        shutil.rmtree(home, ignore_errors=True)


def heed_interrupts():
    """For preexec_fn: a shell makes its background jobs ignore SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)


def call(*command, env=None, timeout=TIMEOUT, **options):
    with offline_environment() as environment:
        return subprocess.run(
            list(map(str, command)),
            env=environment | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )


def rltrace(*arguments, **options):
    return call(*RLTRACE, *arguments, **options)


def python(*arguments, **options):
    return call(sys.executable, *arguments, **options)


@dataclass
class Recording:
    directory: Path
    result: subprocess.CompletedProcess | None = None

    @cached_property
    def summary(self):
        return json.loads((self.directory / "summary.json").read_text())

    @cached_property
    def events(self):
        return json.loads(gzip.decompress(self.trace.read_bytes()))["traceEvents"]

    @property
    def trace(self):
        return self.directory / "trace.json.gz"

    def process(self, name):
        (found,) = [each for each in self.summary["processes"] if each["name"] == name]
        return found

    def training(self, label=None):
        (found,) = [each for each in self.summary["trainings"] if label in (None, each["label"])]
        return found

    def total(self, phase, field="seconds", **having):
        chosen = [each for each in self.summary["processes"] if having.items() <= each.items()]
        return sum(each["phases"].get(phase, {}).get(field, 0) for each in chosen)

    def planted(self, name, training=None):
        """The script's own timing of each call; for a training, of those in its iterations."""
        began = json.loads((self.directory / "raw" / "run.json").read_text())["began"] / 1e9
        files = (self.directory.parent / "planted").glob("*")
        rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        periods = [(-1e9, 1e9)]
        if training:
            periods = [(i["start"], i["start"] + i["seconds"]) for i in training["iterations"]]
        return [
            end - start
            for planted, start, end in rows
            if planted == name and any(a <= (start + end) / 2 - began <= b for a, b in periods)
        ]


def record(folder, *arguments, env=None, expect=0):
    """`rltrace run` with these arguments, in a folder of its own."""
    (folder / "planted").mkdir(parents=True)
    env = {"PLANTED": str(folder / "planted")} | (env or {})
    result = rltrace("run", "-o", folder / "run", *arguments, env=env, cwd=folder)
    assert expect in (None, result.returncode), result.stderr[-4000:]
    return Recording(folder / "run", result)


def budget_total(training, phase):
    return sum(iteration["budget"].get(phase, 0) for iteration in training["iterations"])


def steady_share(training, phase):
    steady = [i for i in training["iterations"] if not i["warmup"]] or training["iterations"]
    return sum(i["budget"].get(phase, 0) for i in steady) / sum(i["seconds"] for i in steady)
