"""Plants a delay, and keeps the script's own timing of it for the tests to compare with."""

import contextlib
import functools
import gc
import json
import os
import time
from pathlib import Path


@functools.cache
def _log(pid):
    folder = os.environ.get("PLANTED")
    return os.open(Path(folder, str(pid)) if folder else os.devnull, os.O_WRONLY | os.O_CREAT)


@contextlib.contextmanager
def delay(name, seconds):
    gc.freeze()  # A full collection inside the delay would count as `gc` instead.
    log, start = _log(os.getpid()), time.perf_counter()
    time.sleep(seconds)
    yield
    os.write(log, f"{json.dumps([name, start, time.perf_counter()])}\n".encode())
