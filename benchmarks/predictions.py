"""Predictions against real reruns: python benchmarks/predictions.py [WORKLOAD...]

Each workload is recorded once, and `rltrace predict` is asked about each change. Then, without
rltrace, the plain and the changed configs train in alternating iterations on one cluster.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from common import HERE

# isort: split
from harness import python, record, rltrace

SCRIPT = HERE / "workloads.py"
CHANGES = {
    "sleeping": ["num_env_runners=4", "num_envs_per_env_runner=4 gym_env_vectorize_mode=async"],
    "computing": ["num_env_runners=2", "num_env_runners=4"],
    "subprocess": ["num_env_runners=4"],
    "acrobot": ["num_envs_per_env_runner=4", "num_envs_per_env_runner=16", "num_env_runners=0"],
    "wide": ["num_envs_per_env_runner=16"],
    "learner-bound": ["num_env_runners=2", "num_epochs=10", "minibatch_size=512"],
    "multi-agent": ["num_env_runners=2", "num_envs_per_env_runner=8"],
    "off-policy": ["num_envs_per_env_runner=4", "num_env_runners=4"],
    "asynchronous": ["num_env_runners=2", "num_env_runners=4"],
}


def pairs(name):
    with tempfile.TemporaryDirectory() as folder:
        run = record(Path(folder), SCRIPT, name)
        asked = (rltrace("predict", run.directory, *c.split(), "--json") for c in CHANGES[name])
        predictions = [json.loads(result.stdout) for result in asked]
        rerun = python(SCRIPT, name, *(json.dumps(each["set"]) for each in predictions), cwd=folder)
    measured = json.loads(rerun.stdout.splitlines()[-1])
    for change, prediction, real in zip(CHANGES[name], predictions, measured, strict=True):
        speedup, low, high = (prediction[key] for key in ("speedup", "low", "high"))
        error = speedup / real - 1
        cells = (
            name,
            f"`{change}`",
            f"{speedup:.2f} ({low:.2f}–{high:.2f})",
            f"{real:.2f}",
            f"{error:+.0%}",
        )
        print("|", " | ".join(cells), "|", flush=True)
        yield name, abs(error), low <= real <= high


print("| Workload | Change | Predicted | Measured | Error |\n|---|---|---|---|---|")
results = [pair for name in sys.argv[1:] or CHANGES for pair in pairs(name)]
for kind, is_async in (("synchronous", False), ("asynchronous", True)):
    if errors := [error for name, error, _ in results if (name == "asynchronous") == is_async]:
        print(f"{kind}: median error {statistics.median(errors):.0%}, worst {max(errors):.0%}")
print(f"{sum(held for *_, held in results)} of {len(results)} measured values lie in their range")
