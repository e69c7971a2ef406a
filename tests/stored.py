"""Small real runs, kept so that analysis can be tested without Ray.

python tests/stored.py   records them again
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import EXAMPLES, ROOT, SCRIPTS, record

FOLDER = ROOT / "tests" / "stored_runs"
RUNS = {
    "cartpole": [EXAMPLES / "ppo_cartpole.py"],
    "slow-env": ["--stacks", EXAMPLES / "slow_env.py"],
    "slow-env-4": [
        "--set",
        "num_env_runners=4",
        "--set",
        "num_cpus_per_env_runner=0",
        EXAMPLES / "slow_env.py",
    ],
    "slow-env-crowded": [EXAMPLES / "slow_env.py"],
    "busy-reset": [SCRIPTS / "faults.py", "BusyReset"],
    "appo": [SCRIPTS / "scenarios.py", "APPO"],
    "tune": ["--iterations", "3", SCRIPTS / "tuned.py"],
}


def unpack(name, folder):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder / name, filter="data")
    return folder / name


def _anonymise(file):
    text = file.read_text()
    for private, public in ((sys.prefix, "/venv"), (sys.base_prefix, "/usr"), (ROOT, "/project")):
        text = text.replace(os.fspath(private), public)
    file.write_text(text.replace(f'"{socket.gethostname()}"', '"host"'))


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


@contextlib.contextmanager
def other_programs(count):
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill(), program.wait()


def store(name):
    crowd = other_programs(os.cpu_count() if name.endswith("crowded") else 0)
    with crowd, tempfile.TemporaryDirectory() as folder:
        raw = record(Path(folder), *RUNS[name]).directory / "raw"
        for file in raw.rglob("*.json*"):
            _anonymise(file)
        with tarfile.open(Path(folder, "packed"), "w:xz") as archive:
            archive.add(raw, "raw", filter=_without_owner)
        shutil.copy(Path(folder, "packed"), FOLDER / f"{name}.tar.xz")


if __name__ == "__main__":
    for each in sys.argv[1:] or RUNS:
        store(each)
