"""How much rltrace slows sampling on one CartPole env.

A traced process and two untraced ones take short turns on one core, so that each sees the same
machine. The untraced pair shows the noise. Every round starts new processes, because two
identical processes can differ by a percent for as long as they live.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from turns import PLAIN, TRACED, Job, answer, take_turns

ROUNDS, WARM_UP_SECONDS, SECONDS, STEPS = 16, 1, 12, 100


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
        answer(seconds, STEPS)


def one_round(environment, folder):
    """Traced and the second untraced over the first untraced; and rltrace's own estimate."""
    run = Path(tempfile.mkdtemp(dir=folder))
    pythons = [*TRACED, "-o", run], PLAIN, PLAIN
    jobs = [Job([*python, __file__, "serve"], environment, folder) for python in pythons]
    take_turns(jobs, "", 0.001)  # Builds the runners.
    take_turns(jobs, "", WARM_UP_SECONDS)
    traced, plain, control = map(statistics.geometric_mean, take_turns(jobs, "", SECONDS))
    for job in jobs:
        job.communicate()
    return traced / plain, control / plain, own_estimate(run)


def own_estimate(directory):
    """What a report would say, over the turns that were measured."""
    from rltrace.analysis.estimates import cost_column
    from rltrace.model.read import read_run
    from rltrace.model.run import Intervals

    run = read_run(directory)
    lane = run.processes[0].lanes[0]
    spans = lane.spans_of(lane.nodes(lambda path: path[-1].phase == "sample"))
    spans = spans[spans["start"] > spans["end"].max() - SECONDS]
    turns = Intervals(spans["start"], spans["end"])
    return lane.during(cost_column(run, lane), turns).sum() / turns.seconds.sum()


if __name__ == "__main__" and sys.argv[1:] == ["serve"]:
    serve_turns()
elif __name__ == "__main__":
    from common import show, slowdown

    # isort: split
    from harness import offline_environment

    with offline_environment() as environment, tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(environment, folder) for _ in range(ROUNDS)]
    traced, control, estimates = zip(*rounds, strict=True)
    show("sampling one CartPole env: traced / untraced", slowdown(traced))
    show("  untraced / untraced", slowdown(control))
    show("  rltrace's own estimate", f"{statistics.mean(estimates):+.1%}")
