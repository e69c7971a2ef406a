"""From the script's exit to the end of the report: python benchmarks/report_latency.py [SCRIPT]"""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from harness import EXAMPLES, record, rltrace


def timed(*arguments):
    start = time.perf_counter()
    rltrace(*arguments)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    run = record(Path(folder), *(sys.argv[1:] or [EXAMPLES / "ppo_cartpole.py"]))
    done = time.perf_counter()
    ended = json.loads((run.directory / "raw" / "ending.json").read_text())["ended"] / 1e9
    print(f"script's exit to report  {done - ended:.2f} s")
    print(f"rltrace report           {min(timed('report', run.directory) for _ in range(5)):.2f} s")
    print(f"rltrace --help           {min(timed('--help') for _ in range(5)):.2f} s")
