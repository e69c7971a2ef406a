"""Jobs that work one at a time, in short turns, so that each sees the same machine."""

import random
import subprocess
import sys
import time

import psutil

PLAIN = [sys.executable]
TRACED = [sys.executable, "-m", "rltrace", "run"]
ANSWER = "seconds a step:"


def answer(seconds, steps):
    """For the job, at the end of its turn."""
    print(ANSWER, seconds / steps, flush=True)


class Job(psutil.Popen):
    """Takes a turn for each line of its input."""

    def __init__(self, command, environment, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        super().__init__(command, env=environment, cwd=folder, text=True, **pipes)

    def turn(self, request):
        print(request, file=self.stdin, flush=True)
        return next(float(line.split()[-1]) for line in self.stdout if line.startswith(ANSWER))


def take_turns(jobs, request, seconds):
    """For each job, its seconds a step in each turn."""
    paces, end = [[] for _ in jobs], time.monotonic() + seconds
    while time.monotonic() < end:
        for job, own in random.sample(list(zip(jobs, paces, strict=True)), len(jobs)):
            own.append(job.turn(request))
    return paces
