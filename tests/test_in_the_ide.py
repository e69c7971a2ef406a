"""`rltrace.record`, a real debugger, and TensorBoard."""

import contextlib
import itertools
import json
import socket
import subprocess
import sys

import pytest
from harness import SCRIPTS, Recording, python
from test_ways_to_train import TUNED

pytestmark = pytest.mark.slow


def test_record_reaches_actors_and_says_when_it_cannot(tmp_path):
    result = python(SCRIPTS / "notebook.py", cwd=tmp_path)

    assert json.loads(result.stdout.splitlines()[-1]) == [80, 2, 1, True]
    assert result.stderr.count("rltrace: Ray was already connected") == 1
    assert Recording(tmp_path / "first").summary["notes"] == []
    assert "call ray.shutdown() first" in Recording(tmp_path / "second").summary["notes"][0]


def test_tensorboard_gets_the_budget_beside_tunes_curves(recorded):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = recorded("tuned.py", options=TUNED)
    training = run.summary["trainings"][0]
    (folder,) = run.directory.parent.glob(f"results/*/{training['trial']}*")
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()

    ours = events.Scalars("rltrace/seconds/env.step")
    expected = [iteration["budget"]["env.step"] for iteration in training["iterations"]]
    assert [event.value for event in ours] == pytest.approx(expected, rel=1e-3)
    assert [event.step for event in ours] == [
        event.step for event in events.Scalars("ray/tune/time_this_iter_s")
    ]


class Debugger:
    """As much of an editor's side of the Debug Adapter Protocol as one breakpoint takes."""

    def __init__(self, reader, writer):
        self.reader, self.writer, self.numbers = reader, writer, itertools.count(1)

    def ask(self, command, **arguments):
        message = {
            "seq": next(self.numbers),
            "type": "request",
            "command": command,
            "arguments": arguments,
        }
        body = json.dumps(message).encode()
        self.writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.writer.flush()

    def wait_for(self, name):
        while True:
            length = int(self.reader.readline().split()[-1])
            self.reader.readline()
            message = json.loads(self.reader.read(length))
            if name in (message.get("event"), message.get("command")):
                return message.get("body")

    def begin(self, request, configuration, script, line):
        self.ask("initialize", adapterID="debugpy", clientID="test", pathFormat="path")
        self.wait_for("initialize")
        self.ask(request, **configuration)
        self.wait_for("initialized")
        self.ask("setBreakpoints", source={"path": str(script)}, breakpoints=[{"line": line}])
        self.wait_for("setBreakpoints")
        self.ask("configurationDone")


def test_a_breakpoint_hits_inside_a_timed_method(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import gymnasium\nclass Env(gymnasium.Env):\n    def step(self, action):\n"
        "        return action\nEnv().step(1)\n"
    )
    python("-m", "rltrace", "ide", "vscode", cwd=tmp_path)
    (launch,) = json.loads((tmp_path / ".vscode" / "launch.json").read_text())["configurations"]
    launch |= {
        "noDebug": False,
        "console": "internalConsole",
        "cwd": str(tmp_path),
        "args": ["run", "-o", "run", str(script)],
    }
    command = ["timeout", "120", sys.executable, "-m", "debugpy.adapter"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as adapter:
        editor = Debugger(adapter.stdout, adapter.stdin)
        editor.begin("launch", launch, script, 4)
        child = editor.wait_for("debugpyAttach")
        with contextlib.closing(
            socket.create_connection(("127.0.0.1", child["connect"]["port"]), 60)
        ) as link:
            session = Debugger(link.makefile("rb"), link.makefile("wb"))
            session.begin("attach", child, script, 4)
            thread = session.wait_for("stopped")["threadId"]
            session.ask("stackTrace", threadId=thread)
            top = session.wait_for("stackTrace")["stackFrames"][0]
            session.ask("continue", threadId=thread)
            assert editor.wait_for("exited")["exitCode"] == 0
        adapter.terminate()

    run = Recording(tmp_path / "run")
    assert (top["name"], top["line"]) == ("step", 4)
    assert run.total("env.step", "calls") == 1
    assert "a debugger was attached" in run.summary["notes"][0]
