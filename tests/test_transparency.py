"""The script cannot tell that it runs under rltrace."""

import os
import signal
import subprocess
import sys
import time

import pytest
from harness import RLTRACE, Recording, heed_interrupts, python, record, rltrace

INTROSPECTION = """
import os, sys
print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags)
print(__name__, __file__, __spec__ and __spec__.name)
print(sorted(globals()), repr(sys.stdin.read()), sys.gettrace(), sys.getprofile())
print(sorted((k, v) for k, v in os.environ.items() if k not in ("HOME", "RAY_TMPDIR")))
print(getattr(sys, "customised", None))
"""

FAILING = """
import gymnasium

class Broken(gymnasium.Env):
    def step(self, action):
        raise ValueError("no such action")

Broken().step(0)
"""

COUNTING_SIGNALS = """
import signal, sys, time
received = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: received.append(number))
print("ready", flush=True)
while not received:
    time.sleep(0.01)
time.sleep(0.5)
print(received)
"""


@pytest.mark.parametrize("target", [["my pröject/train.py"], ["-m", "train"]])
def test_sees_what_plain_python_gives(tmp_path, target):
    (tmp_path / "my pröject").mkdir()
    (tmp_path / "my pröject" / "train.py").write_text(INTROSPECTION)
    (tmp_path / "my pröject" / "sitecustomize.py").write_text("import sys; sys.customised = 1")
    words = [*target, "-o", "--help", "--iterations", "two words", "--", "-m"]
    path = {"PYTHONPATH": str(tmp_path / "my pröject")} if "-m" in target else {}
    options = {"cwd": tmp_path, "input": "typed\n", "env": path}

    plain = python(*words, **options)

    assert plain.returncode == 0
    assert rltrace("run", *words, **options).stdout == plain.stdout


def test_traceback_through_a_hook_is_unchanged(tmp_path):
    (tmp_path / "train.py").write_text(FAILING)
    plain, traced = python(tmp_path / "train.py"), record(tmp_path, tmp_path / "train.py", expect=1)
    assert "ValueError: no such action" in plain.stderr
    assert plain.stderr in traced.result.stderr
    assert traced.total("env.step", "calls") == 1


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(7)", 7), ("import os; os._exit(3)", 3), ("raise KeyboardInterrupt", -2)],
)
def test_exit_status_is_the_scripts(tmp_path, code, status):
    (tmp_path / "train.py").write_text(code)
    assert record(tmp_path, "train.py", expect=status).summary["exit_code"] == status


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_arrives_exactly_once(tmp_path, send, number):
    (tmp_path / "train.py").write_text(COUNTING_SIGNALS)
    with subprocess.Popen(
        [*RLTRACE, "run", "-o", "run", "train.py"],
        cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True,
        preexec_fn=heed_interrupts,
    ) as launcher:  # fmt: skip
        launcher.stdout.readline()
        send(launcher.pid, number)
        assert launcher.stdout.read() == f"[{number.value}]\n"
    assert Recording(tmp_path / "run").summary["exit_code"] == launcher.returncode == 0


def test_a_script_without_rllib_is_told_so(tmp_path):
    (tmp_path / "train.py").write_text("print('hello')")
    run = record(tmp_path, "train.py")
    assert run.result.stdout == "hello\n"
    assert "No RLlib algorithm was built" in run.result.stderr
    assert run.summary["trainings"] == []


def test_a_live_run_can_be_reported(tmp_path):
    script = "import rltrace\nwith rltrace.span('stuck'): print(flush=True); input()"
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "-m", "rltrace", "run", "train.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        time.sleep(0.1)
        report = rltrace("report", cwd=tmp_path).stdout
        job.communicate(b"\n")
    assert "still running" in report
    assert "Now: driver in stuck" in report
    assert "stuck, for" not in rltrace("report", cwd=tmp_path).stdout
