"""Many runners and long runs. The records are simulated; the code that handles them is real."""

import resource
import shutil
import tempfile
import time
from pathlib import Path

from common import megabytes, show, timed

# isort: split
from browsing import open_in_browser
from harness import rltrace as command
from synthetic import run_directory, take_turns

import rltrace
from rltrace.capture import mirror

PULL_EVERY_SECONDS = 2


def collect_and_merge(folder, runners, iterations=10):
    """Each iteration lasts one pull, and has 400 steps a runner."""
    source, copy = mirror.Source(folder / "there" / "raw"), folder / "here" / "raw"
    sent, collecting = 0, 0.0

    def pull():
        nonlocal sent, collecting
        start = time.perf_counter()
        pieces = source.news()
        mirror.apply(copy, pieces)
        collecting += time.perf_counter() - start
        sent += sum(len(name) + 8 + len(content) for name, _, content in pieces)

    with run_directory(folder / "there") as make:
        take_turns(make, [0.0048] * runners, iterations, steps=400, each_iteration=pull)
    for file in (folder / "there" / "raw").glob("*.json"):
        shutil.copy(file, copy)
    merging = timed(lambda: rltrace.load(copy.parent))
    traffic = sent / runners / (iterations * PULL_EVERY_SECONDS) / 1e3
    each = f"{1e3 * collecting / runners:.1f} and {1e3 * merging / runners:.1f} ms a runner"
    show(f"{runners} runners: collect, merge; traffic", f"{each}; {traffic:.1f} kB/s a runner")
    return copy.parent


def a_day(folder, runners=60, iterations=21_600):
    with run_directory(folder) as make:
        take_turns(make, [1.8] * runners, iterations, steps=2, learn_seconds=0.4)
    show("a day of 60 runners: first report", f"{timed(lambda: command('report', folder)):.1f} s")
    show("  later reports", f"{timed(lambda: command('report', folder)):.1f} s")
    show("  run directory", f"{megabytes(folder):.0f} MB")
    phases = rltrace.load(folder).phases.query("phase == 'env.step'")
    assert phases["calls"].sum() == runners * iterations * 2
    assert abs(phases["seconds"].sum() - runners * iterations * 3.6) < 1e-3
    open_in_browser(folder)


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
with tempfile.TemporaryDirectory() as name:
    for count in (10, 100, 1000):
        merged = collect_and_merge(Path(name, str(count)), count)
        if count == 100:
            open_in_browser(merged)
    a_day(Path(name, "day"))
