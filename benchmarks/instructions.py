"""A cross-check of sampling.py that the machine's noise cannot touch. Needs valgrind."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 1000
VALGRIND_SLOWS_BY = 50


def sample(raw):
    if raw:
        from rltrace.probe import job, lane, start

        # Ticks and windows go by the clock, which valgrind makes the work fall behind.
        lane.FIRST_GRAIN *= VALGRIND_SLOWS_BY
        lane.FIRST_WINDOW_GAP *= VALGRIND_SLOWS_BY
        start.start(job.Job(raw).encode(), "driver")
    from sampling import cartpole_runner

    runner = cartpole_runner()
    runner.sample(num_timesteps=100)
    for switch in ("on", "off"):
        subprocess.run(["callgrind_control", "-i", switch, str(os.getpid())], capture_output=True)
        if switch == "on":
            runner.sample(num_timesteps=STEPS)


def count(folder, raw):
    output = folder / "callgrind.out"
    valgrind = [
        "valgrind",
        "--tool=callgrind",
        "--instr-atstart=no",
        f"--callgrind-out-file={output}",
    ]
    env = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    call(*valgrind, sys.executable, __file__, raw, env=env)
    return int(re.search(r"^totals: (\d+)", output.read_text(), re.M)[1])


if sys.argv[1:]:
    sample(sys.argv[1])
else:
    from common import show

    # isort: split
    from harness import call

    with tempfile.TemporaryDirectory() as name:
        Path(name, "raw").mkdir()
        plain, traced = count(Path(name), ""), count(Path(name), Path(name, "raw"))
    show(
        "instructions a step, outside windows: traced / untraced",
        f"{traced / plain - 1:+.2%} of {plain // STEPS:,}",
    )
