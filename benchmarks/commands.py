"""How long each command takes, and what rltrace adds to a job's start-up and to an actor."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import megabytes, show

# isort: split
from browsing import open_in_browser
from harness import (
    EXAMPLES,
    RLTRACE,
    SCRIPTS,
    offline_environment,
    python,
    record,
    rltrace,
    wait_until,
)

JOB = """
import psutil, sys, time
from ray.rllib.algorithms.ppo import PPOConfig
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1, num_envs_per_env_runner=16)
algorithm = config.training(train_batch_size_per_learner=4000, num_epochs=1, minibatch_size=4000).build_algo()
print("built", time.perf_counter())
for iteration in range(1, int(sys.argv[1]) + 1):
    algorithm.train()
    if iteration in (2, int(sys.argv[1])):
        memory = lambda runner: psutil.Process().memory_full_info().uss
        print("memory", algorithm.env_runner_group.foreach_env_runner(memory, local_env_runner=False)[0] / 1e6)
"""  # noqa: E501
VIZTRACER_IN_THE_ACTOR = """
from ray.rllib.algorithms.ppo import PPOConfig
import os, viztracer
algorithm = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1).training(num_epochs=4).build_algo()
each, path = algorithm.env_runner_group.foreach_env_runner, os.path.abspath("viztracer.json")
each(lambda runner: viztracer.VizTracer().start(), local_env_runner=False)
algorithm.train(), algorithm.train()
each(lambda runner: viztracer.get_tracer().save(path), local_env_runner=False)
"""  # noqa: E501


def seconds(*arguments, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = rltrace(*arguments)
        times.append(time.perf_counter() - start)
        assert result.returncode == 0, result.stderr
    return min(times)


def figures(name, output):
    return [float(figure) for figure in re.findall(rf"^{name} (\S+)", output, re.M)]


def start_up_and_memory(folder):
    (folder / "job.py").write_text(JOB)
    added, memory = [], []
    for _ in range(5):
        pair = []
        for prefix in ([], ["-m", "rltrace", "run"]):
            start = time.perf_counter()
            output = python(*prefix, "job.py", 2, cwd=folder).stdout
            pair.append((figures("built", output)[0] - start, figures("memory", output)[0]))
        added.append(pair[1][0] - pair[0][0]), memory.append(pair[1][1] - pair[0][1])
    show("added start-up, median of 5 pairs", f"{statistics.median(added):.2f} s")
    show("memory added to an actor", f"{statistics.median(memory):.1f} MB")


def on_a_run(label, folder, *arguments):
    run = record(folder, *arguments)
    ended = json.loads((run.directory / "raw" / "ending.json").read_text())["ended"] / 1e9
    show(f"{label}: the script's exit to the report", f"{time.perf_counter() - ended:.2f} s")
    for command in (["report"], ["predict", "num_env_runners=2"], ["compare", run.directory]):
        show(f"  {command[0]}", f"{seconds(command[0], run.directory, *command[1:]):.2f} s")
    start = time.perf_counter()
    with subprocess.Popen(
        [*RLTRACE, "view", "--no-browser", run.directory], stdout=subprocess.PIPE
    ) as view:
        view.stdout.readline()
        show("  view, until it serves", f"{time.perf_counter() - start:.2f} s")
        view.terminate()
    show("  run directory", f"{megabytes(run.directory):.1f} MB")
    open_in_browser(run.directory)
    return run


def on_a_hung_job(folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with offline_environment() as env:
        job = subprocess.Popen(
            [sys.executable, SCRIPTS / "hot_line.py", "9999", "2"], cwd=folder, env=env, **quiet
        )
        wait_until((folder / "iteration-1").exists, 120)
        (folder / "hang").touch()
        for command in (["top", "--json"], ["attach", "--dump"]):
            show(f"{' '.join(command)}, on a hung untraced job", f"{seconds(*command):.2f} s")
        job.terminate(), job.wait()


def close_up_bytes(folder):
    run = record(folder, "--calls", "env.step", "--iterations", 2, EXAMPLES / "ppo_cartpole.py")
    python("-c", VIZTRACER_IN_THE_ACTOR, cwd=folder)
    ours, theirs = megabytes(run.directory), (folder / "viztracer.json").stat().st_size / 1e6
    show("--calls, whole run directory / viztracer in the actor", f"{ours:.1f} / {theirs:.0f} MB")


def on_a_usual_run(folder):
    show("--help", f"{seconds('--help', repeats=10):.2f} s")
    on_a_run("the CartPole example", folder, EXAMPLES / "ppo_cartpole.py")


def on_a_long_run(folder):
    (folder / "job.py").write_text(JOB)
    long = on_a_run("500,000 env steps", folder, folder / "job.py", 125)
    steps = sum(each["env_steps"] for each in long.training()["iterations"])
    assert long.total("env.step", "calls") == steps >= 500_000
    plain = figures("memory", python("job.py", 125, cwd=folder).stdout)
    added = [a - b for a, b in zip(figures("memory", long.result.stdout), plain, strict=True)]
    show("  memory added to the actor, at the start and end", "{:.1f} and {:.1f} MB".format(*added))


for part in (on_a_usual_run, on_a_hung_job, close_up_bytes, start_up_and_memory, on_a_long_run):
    with tempfile.TemporaryDirectory() as name:
        part(Path(name))
