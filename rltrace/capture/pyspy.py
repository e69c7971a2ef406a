"""Runs py-spy. Always non-blocking: it reads the target's memory, and never stops it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter_ns as clock
from typing import NamedTuple

import psutil

from rltrace.probe.start import YAMA
from rltrace.records import Frame

OPTIONS = ("--nonblocking", "--full-filenames")
DUMP_ATTEMPTS = 5  # A stack can change while it is read.
TIMEOUT_SECONDS = 10

Stack = tuple[Frame, ...]  # outermost first


class Failed(Exception):
    """The message gives the cause and the remedy."""


class Stretch(NamedTuple):
    """A time during which every sample of a thread showed the same stack."""

    thread: str
    start: int
    length: int
    stack: Stack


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
    raise Failed(_cause(pid, result.stderr))


def _thread_name(pid: int, thread_id: int | None, name: str | None) -> str:
    return "MainThread" if thread_id == pid else name or f"thread {thread_id}"


class Recording:
    def __init__(self, pid: int, rate: int, seconds: int, output: Path) -> None:
        self._pid, self._output = pid, output
        arguments = ["--pid", pid, "--rate", rate, "--duration", seconds, "--output", output]
        self._process = subprocess.Popen(
            [
                _program(),
                "record",
                "--format",
                "chrometrace",
                "--idle",
                "--threads",
                *OPTIONS,
                *map(str, arguments),
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the script; we end py-spy ourselves.
        )

    def await_start(self) -> None:
        """Its times count from about when it prints its first line."""
        assert self._process.stdout
        self._process.stdout.readline()
        self._began = clock()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def finish(self) -> list[Stretch]:
        self._process.send_signal(signal.SIGINT)  # SIGTERM would lose the file.
        try:
            _, errors = self._process.communicate(timeout=TIMEOUT_SECONDS)
            return list(self._stretches(self._output.read_bytes()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise Failed("py-spy hung, and its samples are lost") from None
        except (OSError, json.JSONDecodeError):
            if not psutil.pid_exists(self._pid):
                return []
            raise Failed(_cause(self._pid, errors)) from None
        finally:
            self._output.unlink(missing_ok=True)

    def _stretches(self, trace: bytes) -> Iterator[Stretch]:
        stacks: dict[int, list[Frame]] = defaultdict(list)
        changed: dict[int, int] = {}
        for event in json.loads(trace):
            stack, now = stacks[event["tid"]], self._began + 1000 * event["ts"]
            since = changed.get(event["tid"], now)
            if now > since and len(stack) > 1:
                label = re.match(r"thread \((\d*)[^:]*(?:: (.*))?", stack[0].function)
                thread_id, name = label.groups() if label else ("", None)
                thread = _thread_name(self._pid, int(thread_id or 0), name)
                yield Stretch(thread, since, now - since, tuple(stack[1:]))
            changed[event["tid"]] = now
            if event["ph"] == "B":
                stack.append(
                    Frame(event["name"], event["args"]["filename"], event["args"]["line"] or 0)
                )
            elif stack:
                stack.pop()


def _cause(pid: int, errors: bytes) -> str:
    message = errors.decode(errors="replace").strip().partition("\n")[0]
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
