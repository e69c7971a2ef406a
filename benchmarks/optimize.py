"""What `rltrace optimize` finds on the CartPole example, and whether an untraced rerun agrees."""

import json
import tempfile
import time
from pathlib import Path

from common import HERE, show

# isort: split
from harness import EXAMPLES, python, rltrace

with tempfile.TemporaryDirectory() as folder:
    start = time.perf_counter()
    result = rltrace("optimize", "--yes", "-o", "out", EXAMPLES / "ppo_cartpole.py", cwd=folder)
    print(result.stderr, result.stdout)
    best = json.loads(Path(folder, "out", "best.json").read_text())
    show("optimize", f"{best['speedup']:.2f}x in {time.perf_counter() - start:.0f} s")
    best["set"].pop("torch_threads", None)  # The two configs take turns in one process.
    rerun = python(HERE / "workloads.py", "cartpole", json.dumps(best["set"]), cwd=folder)
    show("  untraced rerun", f"{json.loads(rerun.stdout.splitlines()[-1])[0]:.2f}x")
