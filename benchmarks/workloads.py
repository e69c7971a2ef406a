"""Trainings for the prediction benchmark. No constant of the model was fitted to them.

python workloads.py NAME                 train a few iterations
python workloads.py NAME SETTINGS...     print each JSON object's speed-up over the plain config
"""

import json
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

ITERATIONS = 6
SIMULATOR = """
import sys
for line in sys.stdin:
    print(sum(i * i for i in range(60_000)), flush=True)
"""


class Drift(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (24,))
    action_space = gym.spaces.Box(-1, 1, (3,))

    def __init__(self, config):
        self.work, self.simulator = config["work"], None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.normal(size=24).astype(np.float32), {}

    def step(self, action):
        if self.work == "sleep":
            time.sleep(0.008)
        elif self.work == "compute":
            sum(i * i for i in range(60_000))
        else:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.simulator = self.simulator or subprocess.Popen(
                [sys.executable, "-c", SIMULATOR], **pipes
            )
            print(file=self.simulator.stdin, flush=True)
            self.simulator.stdout.readline()
        self.steps += 1
        observation = self.np_random.normal(size=24).astype(np.float32)
        return observation, -float(np.abs(action).sum()), False, self.steps == 100, {}


class Market(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["buyer 1", "buyer 2", "seller"]
        self.observation_spaces = dict.fromkeys(self.agents, gym.spaces.Box(0, 1, (10,)))
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(5))

    def observe(self):
        return {agent: np.random.rand(10).astype(np.float32) for agent in self.agents}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, actions):
        self.steps += 1
        rewards = {agent: float(action == self.steps % 5) for agent, action in actions.items()}
        return self.observe(), rewards, {"__all__": self.steps == 40}, {"__all__": False}, {}


def ppo(env, batch, epochs=3, hidden=(128, 128), **env_config):
    config = PPOConfig().environment(env, env_config=env_config).env_runners(num_env_runners=1)
    config.training(train_batch_size_per_learner=batch, num_epochs=epochs)
    return config.rl_module(model_config={"fcnet_hiddens": list(hidden)})


def off_policy():
    config = SACConfig().environment(Drift, env_config={"work": "sleep"})
    config.training(train_batch_size_per_learner=32, num_steps_sampled_before_learning_starts=32)
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=64)


def asynchronous():
    config = (
        IMPALAConfig().environment(Drift, env_config={"work": "sleep"}).learners(num_learners=1)
    )
    config.env_runners(num_env_runners=1, rollout_fragment_length=20)
    return config.training(train_batch_size_per_learner=40).reporting(min_time_s_per_iteration=2)


def the_example():
    """Only for confirming what `optimize` finds."""
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1)
    return config.training(train_batch_size_per_learner=4000, num_epochs=4)


WORKLOADS = {
    "sleeping": lambda: ppo(Drift, 256, work="sleep"),
    "computing": lambda: ppo(Drift, 512, work="compute"),
    "subprocess": lambda: ppo(Drift, 512, work="subprocess"),
    "acrobot": lambda: ppo("Acrobot-v1", 2048),
    "wide": lambda: ppo("Pendulum-v1", 1024, epochs=1, hidden=(1024, 1024)),
    "learner-bound": lambda: ppo("MountainCar-v0", 512, epochs=20, hidden=(512, 512, 512)),
    "multi-agent": lambda: ppo(Market, 512).multi_agent(
        policies={"buyer", "seller"}, policy_mapping_fn=lambda agent, *_, **__: agent.split()[0]
    ),
    "off-policy": off_policy,
    "asynchronous": asynchronous,
    "cartpole": the_example,
}


def pace(algorithm):
    start = time.perf_counter()
    steps = algorithm.train()["env_runners"]["num_env_steps_sampled"]
    return steps / (time.perf_counter() - start)


def alone(config):
    algorithm = config.build_algo()
    marks = []
    for _ in range(2 * ITERATIONS):
        steps = algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0)
        marks.append((steps, time.perf_counter()))
    algorithm.stop()
    steps, seconds = np.subtract(marks[-1], marks[3])
    return steps / seconds


def speedups(configs):
    if isinstance(configs[0], IMPALAConfig):  # It works between iterations, so cannot take turns.
        first, *others = map(alone, configs)
        return [other / first for other in others]
    algorithms = [config.build_algo() for config in configs]
    turns = np.array([[pace(algorithm) for algorithm in algorithms] for _ in range(ITERATIONS)])[1:]
    return np.median(turns[:, 1:] / turns[:, :1], axis=0).tolist()


if __name__ == "__main__":
    ray.init(num_cpus=32)
    make = WORKLOADS[sys.argv[1]]
    if changes := [json.loads(word) for word in sys.argv[2:]]:
        print(json.dumps(speedups([make().update_from_dict(each) for each in ({}, *changes)])))
    else:
        alone(make())
