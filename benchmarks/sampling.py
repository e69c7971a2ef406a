"""How much rltrace slows sampling on one CartPole env.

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

ROUNDS, TURNS, STEPS = 8, 60, 200


def cartpole_runner():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    return SingleAgentEnvRunner(config=PPOConfig().environment("CartPole-v1").debugging(seed=1))


def serve_turns():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    runner = cartpole_runner()
    for _ in sys.stdin:
        start = time.perf_counter()
        runner.sample(num_timesteps=STEPS)
        seconds = time.perf_counter() - start
        runner.get_metrics()
        print(seconds, flush=True)


def one_round(environment, run):
    """Traced and the second untraced over the first untraced; and rltrace's own estimate."""
    script = [__file__, "serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([sys.executable, *command], env=environment, text=True, **pipes)
        for command in (["-m", "rltrace", "run", "-o", run, *script], script, script)
    ]

    def take_turns():
        seconds = {}
        for process in random.sample(processes, len(processes)):
            print(file=process.stdin, flush=True)
            seconds[process] = float(process.stdout.readline())
        return [seconds[process] for process in processes]

    turns = [take_turns() for _ in range(3 + TURNS)][3:]
    for process in processes:
        process.communicate()
    driver = Recording(run).process("driver")
    estimate = driver["tracing_seconds"] / driver["phases"]["sample"]["seconds"]
    return *(trimmed_mean([turn[n] / turn[1] for turn in turns]) for n in (0, 2)), estimate


def trimmed_mean(ratios):
    """Without the few turns that something else interrupted. A median would hide the windows."""
    return statistics.geometric_mean(sorted(ratios)[3:-3])


if __name__ == "__main__" and sys.argv[1:] == ["serve"]:
    serve_turns()
elif __name__ == "__main__":
    from common import show, slowdown

    # isort: split
    from harness import Recording, offline_environment

    with offline_environment() as environment, tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(environment, Path(folder, str(n))) for n in range(ROUNDS)]
    traced, control, estimates = zip(*rounds, strict=True)
    show("sampling one CartPole env: traced / untraced", slowdown(traced))
    show("  untraced / untraced", slowdown(control))
    show("  rltrace's own estimate", f"{statistics.mean(estimates):+.1%}")
