"""How much whole trainings slow down, with the launcher and its samplers counted in.

Each job, with all its processes, is stopped and continued in short turns, so that only one runs
at a time and each sees the same machine. Progress is the env steps made in a job's own turns.
"""

import contextlib
import mmap
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BLOCKS, TURNS_PER_BLOCK, TURN_SECONDS = 5, 8, 0.5
TRACED = [sys.executable, "-m", "rltrace", "run"]
PY_SPY = str(Path(sys.executable).with_name("py-spy"))
STACKS = {
    "rltrace --stacks": [*TRACED, "--stacks"],
    "py-spy record --subprocesses": [PY_SPY, "record", "-s", "-o", "spy.svg", "--", sys.executable],
}


def counter(path):
    with Path(path).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


def train(name, path):
    import gymnasium as gym
    import ray
    from ray.rllib.algorithms import appo, dqn, ppo
    from ray.rllib.env.multi_agent_env import make_multi_agent

    class Counted(gym.Wrapper):
        def __init__(self, config):
            super().__init__(gym.make("CartPole-v1"))
            self.steps = counter(path)

        def step(self, action):
            self.steps[0] += 1
            return super().step(action)

    def short_ppo():
        # Short iterations, so that a turn holds sampling and learning in their usual proportion.
        return ppo.PPOConfig().training(train_batch_size_per_learner=256, num_epochs=4)

    ray.init(num_cpus=4)
    config = {
        "PPO": lambda: short_ppo().environment(Counted).env_runners(num_env_runners=1),
        "APPO": lambda: appo.APPOConfig().environment(Counted).env_runners(num_env_runners=1),
        "DQN": lambda: dqn.DQNConfig().environment(Counted)
        .training(num_steps_sampled_before_learning_starts=50),
        "multi-agent": lambda: short_ppo().env_runners(num_env_runners=1)
        .environment(make_multi_agent(Counted), env_config={"num_agents": 2})
        .multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: "ab"[agent]),
    }[name]()  # fmt: skip
    algorithm = config.build_algo()
    while True:
        algorithm.train()


class Job:
    def __init__(self, prefix, name, environment, folder):
        path = tempfile.mkstemp(dir=folder)[1]
        Path(path).write_bytes(bytes(8))
        self.steps = counter(path)
        quiet = subprocess.DEVNULL
        command = [*prefix, __file__, "train", name, path]
        self.root = psutil.Popen(command, env=environment, cwd=folder, stdout=quiet, stderr=quiet)
        wait_until(lambda: self.steps[0] > 300, 120)
        time.sleep(6)
        self.pause()

    def _each(self, action):
        for process in self.members:
            with contextlib.suppress(psutil.Error):
                action(process)

    def pause(self):
        self.members = [self.root, *self.root.children(recursive=True)]
        self._each(psutil.Process.suspend)

    def turn(self):
        self._each(psutil.Process.resume)
        before, start = self.steps[0], time.perf_counter()
        time.sleep(TURN_SECONDS)
        progress = self.steps[0] - before, time.perf_counter() - start
        self.pause()
        return progress

    def end(self):
        self._each(psutil.Process.kill)


def compare(name, others):
    with offline_environment() as environment, tempfile.TemporaryDirectory() as folder:
        # A stopped raylet misses its health checks.
        environment |= {"RAY_health_check_failure_threshold": "1000"}
        prefixes = {"plain": [sys.executable], **others}
        jobs = {label: Job(prefix, name, environment, folder) for label, prefix in prefixes.items()}
        paces = {label: [] for label in jobs}
        for _ in range(BLOCKS):
            totals = {label: np.zeros(2) for label in jobs}
            for _ in range(TURNS_PER_BLOCK):
                for label in random.sample(list(jobs), len(jobs)):
                    totals[label] += jobs[label].turn()
            for label, (steps, seconds) in totals.items():
                paces[label].append(steps / seconds)
        for job in jobs.values():
            job.end()
    for label in others:
        show(f"{name}: {label} / untraced", slowdown(list(np.divide(paces["plain"], paces[label]))))


if sys.argv[1:2] == ["train"]:
    train(*sys.argv[2:])
else:
    import numpy as np
    import psutil
    from common import show, slowdown

    # isort: split
    from harness import offline_environment, wait_until

    for each in sys.argv[1:] or ("PPO", "APPO", "DQN", "multi-agent", "stacks"):
        if each == "stacks":
            compare("PPO", STACKS)
        else:
            compare(each, {"rltrace": TRACED, "untraced": [sys.executable]})
