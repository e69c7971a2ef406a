"""Shared by the benchmarks. Importing it makes the tests' helpers importable."""

import statistics
import sys
import time
from pathlib import Path

from scipy.special import stdtrit

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))


def show(what, figure):
    print(f"{what:58}{figure}", flush=True)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def slowdown(ratios):
    """The mean of ratios of time, with its 95% interval."""
    error = stdtrit(len(ratios) - 1, 0.975) * statistics.stdev(ratios) / len(ratios) ** 0.5
    return f"{statistics.mean(ratios) - 1:+.1%} ± {error:.1%}"


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
