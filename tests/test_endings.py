"""However the job ends, what was recorded survives and no process is left."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from harness import (
    RLTRACE,
    SCRIPTS,
    Recording,
    heed_interrupts,
    offline_environment,
    rltrace,
    wait_until,
)

pytestmark = pytest.mark.slow


def driver_of(launcher):
    (driver,) = [child for child in launcher.children() if "interrupted.py" in child.cmdline()[-1]]
    return driver


# How to end it, given the launcher, the hung runner and the folder; then the exit status.
# None stands for any failure: Ray's handlers change the status, with or without rltrace.
ENDINGS = {
    "exception": (lambda launcher, runner, folder: (folder / "raise").touch(), 1),
    "ctrl-c": (lambda launcher, *_: os.killpg(launcher.pid, signal.SIGINT), None),
    "sigterm": (lambda launcher, *_: launcher.terminate(), None),
    "actor killed": (lambda launcher, runner, folder: runner.kill(), 1),
    "driver killed": (lambda launcher, *_: driver_of(launcher).kill(), -signal.SIGKILL),
    "rltrace killed": (lambda launcher, *_: launcher.kill(), -signal.SIGKILL),
}


def running(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_running, processes))


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_record_survives(tmp_path, ending):
    end, status = ENDINGS[ending]
    (tmp_path / "planted").mkdir()
    command = [*RLTRACE, "run", "-o", "run", SCRIPTS / "interrupted.py"]
    with offline_environment() as env, (tmp_path / "output").open("w") as output:
        env["PLANTED"] = str(tmp_path / "planted")
        job = subprocess.Popen(
            command,
            cwd=tmp_path,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=heed_interrupts,
        )
        try:
            wait_until(lambda: (tmp_path / "hanging").exists() or job.poll() is not None, 180)
            time.sleep(1.5)
            launcher = psutil.Process(job.pid)
            everyone = launcher.children(recursive=True)
            end(launcher, psutil.Process(int((tmp_path / "hanging").read_text())), tmp_path)
            job.wait(120)
        finally:
            job.kill()
        wait_until(lambda: not running(everyone), 20)
        assert running(everyone) == []

    assert job.returncode == status or (status is None and job.returncode != 0)
    run = Recording(tmp_path / "run")
    assert run.trace.exists() == (ending != "rltrace killed")
    report = rltrace("report", run.directory).stdout
    runner = run.process("env runner 1")
    assert [iteration["env_steps"] for iteration in run.training()["iterations"][:2]] == [20, 20]
    if ending == "exception":
        assert runner["phases"]["env.step"]["calls"] == 51
        assert runner["unfinished"] == []
        return
    sample, step = runner["unfinished"]
    assert (sample["phase"], step["phase"], step["seconds"] > 0.5) == ("sample", "env.step", True)
    assert runner["phases"]["env.step"]["calls"] == 50
    finished = runner["phases"]["env.step"]["seconds"] - step["seconds"]
    assert finished == pytest.approx(sum(run.planted("env.step")), rel=0.05)
    assert "Unfinished: env runner 1 in sample > env.step" in report
    assert "env.step (unfinished)" in {event["name"] for event in run.events}
