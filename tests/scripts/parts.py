"""Envs, modules and learners with planted delays, for the scenarios."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from planted import delay
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.replay_buffers.prioritized_episode_buffer import PrioritizedEpisodeReplayBuffer

OBSERVATIONS = gym.spaces.Box(-1, 1, (4,))
ZEROS = np.zeros(4, np.float32)


class Slow(gym.Env):
    observation_space = OBSERVATIONS

    def __init__(self, config=None):
        self.config = {"name": "env.step", "seconds": 0.01, "length": 20} | dict(config or {})
        continuous = self.config.get("continuous")
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self.lifetime = 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return ZEROS.copy(), {}

    def step(self, action):
        self.lifetime += 1
        if self.lifetime == self.config.get("crash_at") and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        with delay(self.config["name"], self.config["seconds"]):
            self.steps += 1
            return ZEROS + self.steps / 1e3, 1.0, self.steps == self.config["length"], False, {}


class Native(gym.vector.VectorEnv):
    def __init__(self, config):
        self.num_envs = config["num_envs"]
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = OBSERVATIONS
        self.single_action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.vector.utils.batch_space(OBSERVATIONS, self.num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed=None, options=None):
        return np.zeros((self.num_envs, 4), np.float32), {}

    def step(self, actions):
        with delay("env.step", 0.02):
            never = np.zeros(self.num_envs, bool)
            return self.reset()[0], np.ones(self.num_envs), never, never, {}


class Hierarchy(MultiAgentEnv):
    """A manager acts, then a worker does four times."""

    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["manager", "worker"]
        self.observation_spaces = dict.fromkeys(self.agents, OBSERVATIONS)
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"manager": ZEROS}, {}

    def step(self, actions):
        with delay("env.step", 0.01):
            self.steps += 1
            done = self.steps == 20
            turn = self.agents if done else ["worker" if self.steps % 5 else "manager"]
            rewards = dict.fromkeys(actions, 1.0)
            return dict.fromkeys(turn, ZEROS), rewards, {"__all__": done}, {"__all__": False}, {}


class SlowEpisodeReplayBuffer(PrioritizedEpisodeReplayBuffer):
    def sample(self, *args, **kwargs):
        with delay("replay", 0.02):
            return super().sample(*args, **kwargs)


def with_slow_loss(learner, seconds, only=lambda learner, module_id: True):
    class SlowLoss(learner):
        def compute_loss_for_module(self, *, module_id, **kwargs):
            if not only(self, module_id):
                return super().compute_loss_for_module(module_id=module_id, **kwargs)
            with delay("learn.loss", seconds):
                return super().compute_loss_for_module(module_id=module_id, **kwargs)

    return SlowLoss
