"""How much rltrace slows sampling on one CartPole env: python benchmarks/sampling_overhead.py

A traced process and two untraced ones take short turns on one core, so that each sees the same
machine. The untraced pair shows the noise. Every round starts new processes, because two
identical processes can differ by a percent for as long as they live.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

ROUNDS, TURNS, STEPS = 6, 60, 200


def serve_turns():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    runner = SingleAgentEnvRunner(config=PPOConfig().environment("CartPole-v1").debugging(seed=1))
    for _ in sys.stdin:
        start = time.perf_counter()
        runner.sample(num_timesteps=STEPS)
        seconds = time.perf_counter() - start
        runner.get_metrics()
        print(seconds, flush=True)


def one_round(launch_options, environment, folder):
    """The median ratio of traced, and of the second untraced, to the first untraced."""
    script = [__file__, "serve"]
    commands = [["-m", "rltrace", "run", *launch_options, *script], script, script]
    processes = [
        subprocess.Popen(
            [sys.executable, *command], env=environment, cwd=folder, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]  # fmt: skip

    def take_turns():
        seconds = {}
        for process in random.sample(processes, len(processes)):
            print(file=process.stdin, flush=True)
            seconds[process] = float(process.stdout.readline())
        return [seconds[process] for process in processes]

    turns = [take_turns() for _ in range(3 + TURNS)][3:]
    for process in processes:
        process.communicate()
    return [statistics.median(turn[index] / turn[1] for turn in turns) for index in (0, 2)]


def describe(name, ratios):
    error = 2.57 * statistics.stdev(ratios) / len(ratios) ** 0.5  # Student's t, for six rounds
    print(f"{name:24}{statistics.mean(ratios) - 1:+.1%} ± {error:.1%} (95% interval)")


def main():
    from harness import offline_environment

    with offline_environment() as environment, tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(sys.argv[1:], environment, folder) for _ in range(ROUNDS)]
    describe("traced / untraced", [traced for traced, _ in rounds])
    describe("untraced / untraced", [control for _, control in rounds])


if __name__ == "__main__":
    serve_turns() if sys.argv[1:] == ["serve"] else main()
