"""Creates a run directory. An earlier run is never written to."""

import contextlib
import itertools
import json
import os
import re
import time
from pathlib import Path
from typing import Any

import psutil

from rltrace import records
from rltrace.errors import UserError

RESERVE, RESERVE_BYTES = (
    "reserve",
    16 << 10,
)  # Given up at the end, in case the disk is full by then.


def create(directory: Path) -> Path:
    """Claim the directory that the user named."""
    try:
        if directory.is_file():
            raise UserError(f"{directory} is a file; name a new directory")
        if (directory.is_dir() and any(directory.iterdir())) or not _claim(directory):
            raise UserError(f"{directory} is already in use; name a new or empty directory")
    except OSError as error:
        raise unwritable(directory, error) from error
    return directory.resolve()


def create_under(parent: Path, program: str) -> Path:
    """Claim a new directory, named after the time and the program."""
    name = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w.-]+", "_", program)[:80]
    candidates = (parent / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    try:
        return next(path for path in candidates if not path.exists() and _claim(path)).resolve()
    except OSError as error:
        raise unwritable(parent, error) from error


def _claim(directory: Path) -> bool:
    """Of two runs that want one directory, only one can create raw/."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        (directory / records.RAW).mkdir()
    except FileExistsError:
        return False
    return True


def unwritable(directory: Path, error: OSError) -> UserError:
    return UserError(
        f"cannot write to {directory} ({error.strerror}); choose another place with -o"
    )


def write_manifest(raw: Path, **facts: Any) -> dict[str, Any]:
    """Call it again with its result to add facts."""
    manifest = {
        "format": records.FORMAT,
        "started_at": time.time(),
        "began": time.perf_counter_ns(),
        "launcher": {
            "pid": os.getpid(),
            "created": psutil.Process().create_time() - psutil.boot_time(),
        },
    } | facts
    _write_json(raw / records.MANIFEST, manifest)
    (raw / RESERVE).write_bytes(bytes(RESERVE_BYTES))
    return manifest


def write_ending(raw: Path, status: int, ended: int) -> None:
    with contextlib.suppress(OSError):  # The script's status matters more.
        raw.mkdir(parents=True, exist_ok=True)
        (raw / RESERVE).unlink(missing_ok=True)
        _write_json(raw / records.ENDING, {"exit_code": status, "ended": ended})


def _write_json(path: Path, content: dict[str, Any]) -> None:
    """Readers of a live run see the whole file or none."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content))
    partial.replace(path)
