"""Turns recording on in this process."""

import atexit
import contextlib
import functools
import gc
import os
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from rltrace import phases, records
from rltrace.probe import hooks, timing
from rltrace.probe.job import Job
from rltrace.probe.lane import UNTIMED, Untimed
from rltrace.probe.patching import inspection, when_imported
from rltrace.probe.recorder import Recorder, recorder, this_thread
from rltrace.probe.timing import Call, Hook, Timer

PR_SET_PTRACER = 0x59616D61
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


def start(encoded_job: str, role: str, raw: str | None = None) -> None:
    """`raw` is where to record instead of in the job's, which is on another machine."""
    if Recorder.current and Recorder.current.raw:
        return
    job = Job.decode(encoded_job)
    Job.current = (
        job if raw in (None, job.raw) else replace(job, raw=raw or "", launcher=os.getppid())
    )
    _fill_standard_descriptors()
    _record_to(Path(Job.current.raw))
    recorder().note(role=role)
    if role == phases.DRIVER:
        recorder().lane()
    _allow_sampling()
    _install()


def _fill_standard_descriptors() -> None:
    """If stdout is closed, a lane would take its number, and get whatever native code prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def stop() -> None:
    """The hooks stay, and record into memory."""
    _record_to(None)


def _record_to(raw: Path | None) -> None:
    if Recorder.current:
        Recorder.current.detach()
    Recorder.current = Recorder(raw, inspection.switch)
    inspection.reset()
    for timer in list(Timer.everyone):
        timer.nodes.clear()


@functools.cache
def _install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    if Job.current.calls or Job.current.torch:
        from rltrace.probe import closeups

        timing.stand_in = closeups.stand_in
    _time_collections()
    atexit.register(lambda: recorder().note_debugger())
    when_imported("torch._dynamo", _respect_compiler)
    hooks.install_all()


def _after_fork() -> None:
    _record_to(recorder().raw)
    recorder().note(forked_from=os.getppid())
    _allow_sampling()


def _allow_sampling() -> None:
    """Under Yama only ancestors may read a process; name an ancestor of py-spy.

    That is the launcher; on another machine, the raylet, which starts the collector.
    """
    with contextlib.suppress(OSError, ImportError):
        if YAMA.exists():
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(Job.current.launcher), 0, 0, 0)


def _respect_compiler(dynamo: ModuleType) -> None:
    import torch

    timing.is_compiling = torch.compiler.is_dynamo_compiling


def _time_collections() -> None:
    timer = Timer(Hook("gc", phases.GC, kind=records.PLAIN))
    no_call = Call((), {})
    running: tuple[Untimed, int] = UNTIMED, 0

    def on_collection(event: str, _: object) -> None:
        nonlocal running
        if event == "stop":
            running[0].exit(running[1])
            running = UNTIMED, 0
        elif this_thread.lane:  # A collection alone does not make a thread worth recording.
            node = timer.node(no_call)
            running = node, node.enter()

    gc.callbacks.append(on_collection)
    atexit.register(_forget, on_collection)


def _forget(callback: timing.Function) -> None:
    """The interpreter collects while it tears down the modules that the callback needs."""
    if callback in gc.callbacks:
        gc.callbacks.remove(callback)
