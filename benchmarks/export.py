"""A million spans from eight processes to one .json.gz, beside viztracer's --combine."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import orjson
from common import show

# isort: split
from synthetic import run_directory

from rltrace.probe import lane

PROCESSES, SPANS = 8, 125_000
PHASES = ("env.step", "inference", "connector", "callback")

EXPORT = """
import sys
from pathlib import Path
from rltrace.export import perfetto, slices
from rltrace.model.read import read_run
slices.MAX_SPANS *= 2  # so that both write every span
with open(sys.argv[2], "wb") as file:
    perfetto.write_trace(read_run(Path(sys.argv[1])), [], file)
"""


def write_inputs(folder):
    with mock.patch.object(lane, "WINDOW_SPANS", 2 * SPANS), run_directory(folder / "run") as make:
        for pid in range(1, PROCESSES + 1):
            process, events = make(role="env_runner", index=pid), []
            for n in range(SPANS):
                name, seconds = PHASES[n % 4], (1 + n * 7919 % 1000) * 1e-7
                events.append(
                    {
                        "ph": "X",
                        "name": name,
                        "pid": pid,
                        "tid": pid,
                        "ts": process.now / 1000,
                        "dur": round(seconds * 1e6, 3),
                    }
                )
                process.step(name, seconds)
            (folder / f"{pid}.json").write_bytes(orjson.dumps({"traceEvents": events}))


def measured(*arguments):
    """Seconds and peak megabytes of a fresh process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


if sys.argv[1:]:
    write_inputs(Path(sys.argv[1]))
    sys.exit()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    measured(__file__, folder)  # Elsewhere, as a child's peak memory starts from its parent's.
    combine = ["-m", "viztracer", "--combine", *folder.glob("*.json"), "-o"]
    commands = {
        "rltrace": ["-c", EXPORT, folder / "run", folder / "ours.json.gz"],
        "viztracer, to .json.gz": [*combine, folder / "theirs.json.gz"],
        "viztracer, without compressing": [*combine, folder / "theirs.json"],
    }
    rounds = [{label: measured(*command) for label, command in commands.items()} for _ in range(3)]
    assert (
        gzip.decompress((folder / "ours.json.gz").read_bytes()).count(b'"ph":"X"')
        >= PROCESSES * SPANS
    )

best = {label: min(each[label] for each in rounds) for label in commands}
for label, (seconds, memory) in best.items():
    our_seconds, our_memory = best["rltrace"]
    ratios = f"{seconds / our_seconds:.1f}x the time, {memory / our_memory:.1f}x the memory"
    show(f"export of 1M spans: {label}", f"{seconds:.2f} s, {memory:.0f} MB; {ratios}")
