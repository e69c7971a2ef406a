"""Every figure in docs/performance.md: python benchmarks/all.py [NAME...]"""

import subprocess
import sys

from common import HERE

NAMES = (
    "spans",
    "export",
    "commands",
    "sampling",
    "instructions",
    "training",
    "scale",
    "predictions",
    "optimize",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, HERE / f"{name}.py"], check=True)
