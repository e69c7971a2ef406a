"""How much whole trainings slow down, with the launcher and py-spy counted in.

A profiled and a plain job take turns of one short iteration. The launcher and py-spy run in the
turns of both, so their CPU time is added, as if the training had waited for all of it. Both jobs
have one seed, so that they learn alike and do the same work.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from turns import PLAIN, TRACED, Job, answer, take_turns

ROUNDS, WARM_UP_SECONDS, SECONDS = 8, 3, 12
PY_SPY = str(Path(sys.executable).with_name("py-spy"))

# The profiler's command, the trainings, and how many rounds tell the figure from its goal.
CONTESTS = {
    "rltrace": (TRACED, ("PPO", "APPO", "DQN", "multi-agent"), ROUNDS),
    "stacks": ([*TRACED, "--stacks"], ("PPO",), ROUNDS),
    "py-spy": ([PY_SPY, "record", "--subprocesses", "-o", "spy.svg", "--", *PLAIN], ("PPO",), 2),
}


def config_of(name):
    from ray.rllib.algorithms import appo, dqn, ppo
    from ray.rllib.env.multi_agent_env import make_multi_agent

    # The CartPole example, with a batch that makes an iteration short.
    example = ppo.PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1)
    example.training(train_batch_size_per_learner=256, num_epochs=4)
    return {
        "PPO": lambda: example,
        "APPO": lambda: appo.APPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1)
        .training(train_batch_size_per_learner=100).reporting(min_time_s_per_iteration=0.4),
        "DQN": lambda: dqn.DQNConfig().environment("CartPole-v1")
        .training(num_steps_sampled_before_learning_starts=50)
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=10),
        "multi-agent": lambda: example
        .environment(make_multi_agent("CartPole-v1"), env_config={"num_agents": 2})
        .multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: "ab"[agent])
        .training(train_batch_size_per_learner=128),
    }[name]()  # fmt: skip


def serve_turns():
    import ray

    ray.init(num_cpus=4)
    built, algorithm = None, None
    for name in map(str.strip, sys.stdin):
        if name != built:
            if algorithm:
                algorithm.stop()
            built, algorithm = name, config_of(name).debugging(seed=1).build_algo()
        start, steps = time.perf_counter(), 0
        while not steps:
            steps = algorithm.train().get("env_runners", {}).get("num_env_steps_sampled", 0)
        answer(time.perf_counter() - start, steps)
    algorithm.stop()


def cpu_seconds_beside(job):
    """Of the profiler's own process, and of each py-spy that it has started."""
    spies = [child for child in job.children() if child.name() == "py-spy"]
    return sum(sum(process.cpu_times()[:4]) for process in (job, *spies))


def compare(jobs, name):
    """The ratio of time a step, and the share of a core that was used beside the job."""
    take_turns(jobs, name, 0.001)  # Builds the algorithm.
    take_turns(jobs, name, WARM_UP_SECONDS)
    start, used = time.monotonic(), cpu_seconds_beside(jobs[0])
    profiled, plain = map(statistics.geometric_mean, take_turns(jobs, name, SECONDS))
    return profiled / plain, (cpu_seconds_beside(jobs[0]) - used) / (time.monotonic() - start)


def one_round(profiler, names):
    with offline_environment() as environment, tempfile.TemporaryDirectory() as folder:
        jobs = [Job([*each, __file__, "serve"], environment, folder) for each in (profiler, PLAIN)]
        try:
            return [compare(jobs, name) for name in names]
        finally:
            for job in jobs:
                job.communicate()


if sys.argv[1:] == ["serve"]:
    serve_turns()
else:
    from common import show, slowdown

    # isort: split
    from harness import offline_environment

    for contest in sys.argv[1:] or CONTESTS:
        profiler, names, count = CONTESTS[contest]
        rounds = [one_round(profiler, names) for _ in range(count)]
        for name, results in zip(names, zip(*rounds, strict=True), strict=True):
            show(f"{name}: {contest} / untraced", slowdown(list(map(sum, results))))
            show("  of that, CPU beside the job", f"{statistics.mean(b for _, b in results):.1%}")
