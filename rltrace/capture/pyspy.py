"""Runs py-spy. Always non-blocking: it reads the target's memory, and never stops it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from time import perf_counter_ns as clock

import psutil

from rltrace.capture.stretches import Stack as Stack
from rltrace.capture.stretches import Stretch, by_thread
from rltrace.probe.start import YAMA
from rltrace.records import Frame

OPTIONS = ("--nonblocking", "--full-filenames")
RECORD = ("record", "--format", "chrometrace", "--idle", "--threads")
DUMP_ATTEMPTS = 5  # A stack can change while it is read.
TIMEOUT_SECONDS = 10


class Failed(Exception):
    """The message gives the cause and the remedy."""


# An environment that is not activated has its scripts off PATH.
_folders = [
    sysconfig.get_path("scripts"),
    str(Path(sys.executable).parent),
    os.environ.get("PATH", ""),
]


def installed() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join(_folders))


def install(path: Path, program: bytes) -> None:
    path.write_bytes(program)
    path.chmod(0o700)
    _folders.insert(0, str(path.parent))


def _program() -> str:
    if found := installed():
        return found
    raise Failed("py-spy is not installed; run `pip install py-spy`")


def dump(pid: int) -> dict[str, Stack]:
    """Each thread's stack, by the thread's name."""
    command = [_program(), "dump", "--pid", str(pid), "--json", *OPTIONS]
    for _ in range(DUMP_ATTEMPTS):
        try:
            result = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise Failed(f"py-spy got no answer from process {pid}; try again") from error
        if not result.returncode:
            return {
                _thread_name(pid, thread["os_thread_id"], thread["thread_name"]): tuple(
                    Frame(frame["name"], frame["filename"], frame["line"])
                    for frame in reversed(thread["frames"])
                )
                for thread in json.loads(result.stdout)
            }
    raise Failed(_cause(pid, result.stderr.decode(errors="replace")))


def _thread_name(pid: int, thread_id: int | None, name: str | None) -> str:
    return "MainThread" if thread_id == pid else name or f"thread {thread_id}"


class Recording:
    def __init__(self, pid: int, rate: int, seconds: int, output: Path) -> None:
        self._pid, self._rate = pid, rate
        self._output, self._log = output, output.with_suffix(".log")
        arguments = ["--pid", pid, "--rate", rate, "--duration", seconds, "--output", output]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [_program(), *RECORD, *OPTIONS, *map(str, arguments)],
                env=os.environ | {"RUST_LOG": "warn"},  # It then logs each failed read.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the script; we end py-spy ourselves.
            )

    def await_start(self) -> None:
        """Its times count from about when it prints its first line."""
        assert self._process.stdout
        self._process.stdout.readline()
        self._began, self._epoch = clock(), time.time_ns()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def finish(self) -> list[tuple[str, Stretch]]:
        """Each with its thread's name."""
        self._process.send_signal(signal.SIGINT)  # SIGTERM would lose the file.
        log = ""
        try:
            self._process.communicate(timeout=TIMEOUT_SECONDS)
            log = self._log.read_text(errors="replace")
            found = by_thread(self._output.read_bytes(), log, self._epoch, 10**9 // self._rate)
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise Failed("py-spy hung, and its samples are lost") from None
        except (OSError, json.JSONDecodeError):
            if not psutil.pid_exists(self._pid):
                return []
            raise Failed(_cause(self._pid, log)) from None
        finally:
            self._output.unlink(missing_ok=True)
            self._log.unlink(missing_ok=True)
        return [
            (self._name(label), Stretch(self._began + start, self._began + end, stack))
            for label, stretches in found.items()
            for start, end, stack in stretches
        ]

    def _name(self, label: str) -> str:
        parts = re.match(r"thread \((\d*)[^:]*(?:: (.*))?", label)
        thread_id, name = parts.groups() if parts else ("", None)
        return _thread_name(self._pid, int(thread_id or 0), name)


def _cause(pid: int, log: str) -> str:
    message = next((line for line in log.splitlines() if line and not line.startswith("[")), "")
    if not re.search("permission denied|not permitted|requires root", message, re.IGNORECASE):
        return f"py-spy could not read process {pid} ({message or 'it ended early'})"
    try:
        same_user = psutil.Process(pid).username() == psutil.Process().username()
    except psutil.Error:
        same_user = False
    scope = int(YAMA.read_text()) if YAMA.exists() else 0
    return (
        f"may not read process {pid}: {refusal(sys.platform, same_user, scope, os.geteuid() == 0)}"
    )


def refusal(platform: str, same_user: bool, yama_scope: int, is_root: bool) -> str:
    sudo = 'run `sudo env "PATH=$PATH" rltrace ...`'
    if platform == "darwin":
        return f"macOS lets only root read other processes; {sudo}"
    if yama_scope >= 3:
        return "Yama forbids it until a reboot; boot with kernel.yama.ptrace_scope=1"
    if not is_root and not same_user:
        return f"it is another user's; run rltrace as that user, or {sudo}"
    if not is_root and yama_scope:
        setting = "`sudo sysctl kernel.yama.ptrace_scope=0`"
        by_run = "start the job with `rltrace run --stacks`, " if yama_scope == 1 else ""
        return f"Yama's ptrace_scope is {yama_scope}; {by_run}set {setting}, or {sudo}"
    return (
        "the container lacks SYS_PTRACE; start it with `--cap-add SYS_PTRACE`, "
        "or in Kubernetes add that to securityContext.capabilities"
    )
