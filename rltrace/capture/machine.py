"""What this machine lets the job use."""

import contextlib
import os
from pathlib import Path
from typing import Any

import psutil

CGROUPS = Path("/sys/fs/cgroup")


def describe() -> dict[str, Any]:
    cpus = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cpus
    membership = Path("/proc/self/cgroup")
    quota = cpu_quota(CGROUPS, membership.read_text()) if membership.exists() else None
    return {
        "cpus": cpus,
        "allowed_cpus": allowed,
        "cpu_quota": quota,
        "memory": psutil.virtual_memory().total,
    }


def usable_cores() -> float:
    facts = describe()
    return float(min(facts["allowed_cpus"], facts["cpu_quota"] or facts["allowed_cpus"]))


def cpu_quota(root: Path, membership: str) -> float | None:
    """The tightest limit, in cores, of this process's cgroups and those above them."""
    quotas = []
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (Path(group), *Path(group).parents):
            directory = root / controllers / level.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = " ".join((directory / name).read_text() for name in files).split()
                if int(quota) > 0:
                    quotas.append(int(quota) / int(period))
    return min(quotas, default=None)
