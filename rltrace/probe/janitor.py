"""Removes a node's scratch folder once nobody uses it, even if all who did were killed."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import IO

from rltrace import records

GRACE_SECONDS = 10  # for a collector that is still on its way to an actor's last records

# It forks, because Ray kills the children of a worker that exits.
SWEEP = """
import fcntl, os, shutil, sys, time
folder, grace, unused = sys.argv[1], int(sys.argv[2]), 0
if os.fork():
    sys.exit()
while unused < grace:
    time.sleep(1)
    try:
        with open(os.path.join(folder, "in-use")) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unused += 1
    except BlockingIOError:
        unused = 0
    except OSError:
        break
shutil.rmtree(folder, ignore_errors=True)
"""

_held: list[IO[bytes]] = []


def is_scratch(folder: Path) -> bool:
    return folder.name.startswith("rltrace-") and (folder / "in-use").exists()


def key_of(folder: Path) -> str | None:
    """Tells a scratch folder from those of the same path on other machines."""
    if not is_scratch(folder):
        return None
    with contextlib.suppress(FileExistsError):
        (folder / "key").symlink_to(os.urandom(8).hex())  # Atomic, unlike writing a file.
    return str((folder / "key").readlink())


def occupy(scratch: Path) -> Path:
    """Keep the folder for as long as this process lives. Returns the raw/ in it."""
    import fcntl

    _held.append((scratch / "in-use").open("ab"))
    fcntl.flock(_held[-1], fcntl.LOCK_SH)
    with contextlib.suppress(FileExistsError):
        (scratch / records.RAW).mkdir()
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-IS", "-c", SWEEP, str(scratch), str(GRACE_SECONDS)]
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    return scratch / records.RAW
