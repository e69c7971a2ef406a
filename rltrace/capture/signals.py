"""Makes signals reach the script exactly once, as if no launcher stood before it."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
PR_SET_PDEATHSIG = 1
WITNESS_SECONDS = 0.1


class _Witness:
    """A process that does nothing, in the script's process group.

    Ctrl-C and `killpg` reach the whole group, the script included; `kill PID` reaches the
    launcher alone. A handler cannot tell which it was, but only the first kind kills the witness.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

    def was_hit(self) -> bool:
        try:
            self._process.wait(WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        self.dismiss()
        with contextlib.suppress(OSError):
            self._start()
        return True

    def dismiss(self) -> None:
        self._process.communicate()


@contextlib.contextmanager
def relayed_to(script: "subprocess.Popen[bytes]") -> Iterator[list[int]]:
    """Yields the list of the signals that arrive."""
    received = []
    try:
        witness = _Witness()
    except OSError:  # No `cat`, as on Windows, where Ctrl-C reaches the whole console anyway.
        witness = None

    def relay(number: int, _: object) -> None:
        received.append(number)
        hit = witness.was_hit() if witness else number == signal.SIGINT
        if not hit:
            script.send_signal(number)

    numbers = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
    # One that is ignored, as under nohup, is ignored by the witness too, so it would be relayed.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, relay) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if witness:
            witness.dismiss()


def sharing_our_fate() -> Callable[[], object] | None:
    """For Popen's preexec_fn: if the launcher is killed, the kernel tells the script to end.

    With SIGTERM, which lets Ray take its cluster down.
    """
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))


def exit_like(status: int) -> None:
    """End this process as the script ended: by the same signal, if it was one."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        if sys.platform == "linux":
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Keep the script's core file.
        os.kill(os.getpid(), -status)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):  # A closed pipe must not change the status.
            stream.flush()
    os._exit(status if status >= 0 else 128 - status)
