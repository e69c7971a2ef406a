"""py-spy, viztracer and torch's profiler on real jobs: under `run`, and attached from outside."""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from harness import RLTRACE, SCRIPTS, Recording, offline_environment, python, rltrace, wait_until

from rltrace.analysis import samples
from rltrace.capture import pyspy
from rltrace.model.read import read_run

pytestmark = pytest.mark.slow

SCRIPT = SCRIPTS / "hot_line.py"

SAMPLING_PHASES = ("env.step", "inference", "connector", "episode")
AS_NOBODY = """
import os, sys
import rltrace.cli.jobs, rltrace.cli.results, rltrace.capture.landmarks, rltrace.export.live
from rltrace.capture import pyspy
from rltrace.cli import main

# Another user may not be able to reach this environment.
pyspy._program = lambda program=sys.argv.pop(): program
os.setgid(65534), os.setuid(65534)
main()
"""


def line_of(comment):
    (number,) = [n for n, line in enumerate(SCRIPT.read_text().splitlines(), 1) if comment in line]
    return number


HOT, STUCK = line_of("# the hot line"), line_of("# the stuck line")


@contextlib.contextmanager
def running(folder, *command):
    """A job that has finished its second iteration."""
    with offline_environment() as env, (folder / "output").open("w") as output:
        job = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
        try:
            wait_until(lambda: (folder / "iteration-2").exists() or job.poll() is not None, 180)
            assert job.poll() is None, (folder / "output").read_text()
            yield job
        finally:
            job.terminate()
            job.wait()


@pytest.fixture
def run(recorded):
    return recorded("hot_line.py", "10", options=("--stacks", "--calls", "ENV.STEP", "--torch"))


def test_stacks_name_the_hot_line_first(run):
    finding = run.summary["findings"][0]
    assert (finding["rule"], finding["file"], finding["line"]) == ("slow-env", str(SCRIPT), HOT)
    assert (finding["lines"][0]["function"][-5:], finding["lines"][0]["calling"]) == (
        "solve",
        "eigvals",
    )
    assert run.summary["hot_lines"][0]["line"] == HOT
    assert run.summary["notes"] == []


def test_perfetto_has_samples_and_call_trees(run, perfetto):
    perfetto.open(run.trace)
    assert perfetto.import_errors() == []
    ((leaf, _),) = perfetto.rows(
        "select frame.name, count(*) from cpu_profile_stack_sample sample"
        " join stack_profile_callsite callsite on callsite.id = sample.callsite_id"
        " join stack_profile_frame frame on frame.id = callsite.frame_id"
        " where frame.name like '%(%' group by 1 order by 2 desc limit 1"
    )
    assert leaf.startswith("eigvals (")

    def callers(name):
        return perfetto.rows(
            "select group_concat(parent.name, ' > ') from slice, ancestor_slice(slice.id) parent"
            f" where slice.name = '{name}' group by slice.id"
        )

    chains = callers("eigvals")
    assert len(chains) == 3
    for (chain,) in chains:
        assert chain == "sample > env.step > Physics.step > Physics.advance > Physics.solve"
    in_phases = {chain.split(" > ")[-1] for (chain,) in callers("aten::linear")}
    assert {"inference", "learn.forward"} <= in_phases


def test_close_ups_stay_out_of_the_budget(run):
    assert [i["warmup"] for i in run.training()["iterations"]] == [True, True, *[False] * 8]


def test_attach_agrees_with_the_exact_shares_of_the_same_job(tmp_path):
    with running(tmp_path, *RLTRACE, "run", "-o", "run", SCRIPT, "100000"):
        runner = read_run(tmp_path / "run").processes[1].pid
        rltrace("attach", runner, "--duration", "15", "-o", "attached", cwd=tmp_path)
    exact, sampled = Recording(tmp_path / "run"), Recording(tmp_path / "attached")

    def share(run, phase):
        return run.total(phase, role="env_runner") / run.total("sample")

    for phase in SAMPLING_PHASES:
        assert share(sampled, phase) == pytest.approx(share(exact, phase), abs=0.05)


@pytest.fixture(scope="module")
def untraced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untraced")
    with running(folder, sys.executable, SCRIPT, "100000", "2") as job:
        yield folder, job.pid


def test_attach_names_the_hot_line_of_an_untraced_job(untraced):
    folder, pid = untraced
    result = rltrace("attach", "--job", pid, "--duration", "3", "-o", "attached", cwd=folder)
    attached = Recording(folder / "attached")

    first = next(line for line in result.stdout.splitlines() if str(SCRIPT) in line)
    assert first.startswith(f"{SCRIPT}:{HOT}: warning: ")
    assert attached.summary["sampled"]
    assert any(e["name"] == "env.step" and e["args"]["sampled"] for e in attached.events)
    depths = [
        len(stack)
        for run in [read_run(attached.directory)] for process in run.processes
        for stack, seconds in samples.weighted(run, process) for _ in range(round(seconds * 100))
    ]  # fmt: skip
    assert statistics.median(depths) <= 6
    assert all(
        child.status() != psutil.STATUS_STOPPED for child in psutil.Process(pid).children(True)
    )


def test_top_and_dump_see_into_a_hung_job(untraced):
    folder, pid = untraced
    (folder / "hang").touch()
    time.sleep(2)
    rows = json.loads(rltrace("top", "--json", "--job", pid).stdout)
    dump = rltrace("attach", "--dump", "--job", pid).stdout.splitlines()
    whole = rltrace("attach", "--dump", "--all-frames", rows[1]["pid"]).stdout
    (folder / "hang").unlink()

    assert [(row["name"], row["role"], row["phase"]) for row in rows] == [
        ("driver", "driver", "wait"),
        ("env runner 1", "env_runner", "env.step"),
        ("env runner 2", "env_runner", "env.step"),
    ]
    assert dump[:2] == [
        f"{SCRIPT}:{STUCK}: env.step in Physics.advance",
        "  env runner 1, env runner 2",
    ]
    assert "single_agent_env_runner.py" in whole
    assert "single_agent_env_runner.py" not in "".join(dump)
    assert "env runner 2" not in whole


def test_an_unknown_actor_is_refused_with_the_names(untraced):
    result = rltrace("attach", "--job", untraced[1], "learner")
    assert (
        result.stderr
        == "rltrace: this job has no 'learner'; it has driver, env runner 1, env runner 2. "
        "With num_learners=0, learning runs in the driver or trial\n"
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_told_the_remedy(untraced):
    with tempfile.TemporaryDirectory() as public:
        Path(public).chmod(0o755)
        result = python(
            "-c", AS_NOBODY, "attach", "--dump", shutil.copy(pyspy._program(), public), cwd=public
        )
    (line,) = result.stderr.splitlines()
    assert "it is another user's; run rltrace as that user, or run `sudo" in line
    assert result.returncode == 2


def test_a_stall_is_told_and_the_job_goes_on(untraced, tmp_path):
    psutil.Process(untraced[1]).send_signal(signal.SIGSTOP)  # It is to be listed, not to compete.
    try:
        with running(tmp_path, *RLTRACE, "run", "-o", "run", SCRIPT, "8") as job:
            (tmp_path / "hang").touch()
            wait_until((tmp_path / "run" / "stall-1.txt").exists, 60)
            several = rltrace("top")
            driver = read_run(tmp_path / "run").processes[0].pid
            top = rltrace("top", "--job", driver).stdout
            (tmp_path / "hang").unlink()
            assert job.wait(120) == 0
    finally:
        psutil.Process(untraced[1]).send_signal(signal.SIGCONT)

    output = (tmp_path / "output").read_text()
    assert output.count("seems stalled") == 1
    assert "env runner 1 has been in sample > env.step for " in output
    assert f"{SCRIPT}:{STUCK}: env.step in Physics.advance" in output
    assert Recording(tmp_path / "run").summary["findings"][0]["rule"] == "stall"
    assert f"{untraced[1]} ({SCRIPT}), {driver} ({SCRIPT}); choose one with --job" in several.stderr
    assert "steps/s: env.step" in top.replace("\n", " ")
    assert [line.split()[-3] for line in top.splitlines()[-2:]] == ["wait", "env.step"]
