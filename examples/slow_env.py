"""An env that waits for a simulator on every step. More runners help, even on few cores.

rltrace run examples/slow_env.py
"""

import time

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig

import rltrace


class Reservoir(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.level, self.day = 0.5, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.day = 0.5, 0
        return np.array([self.level], np.float32), {}

    def step(self, action):
        with rltrace.span("simulator"):
            time.sleep(0.005)
        self.level = np.clip(self.level + self.np_random.uniform(0, 0.1) - 0.1 * action, 0, 1)
        self.day += 1
        reward = -abs(self.level - 0.5)
        return np.array([self.level], np.float32), reward, False, self.day == 50, {}


config = (
    PPOConfig()
    .environment(Reservoir)
    .env_runners(num_env_runners=1)
    .training(train_batch_size_per_learner=256, num_epochs=4)
)
algorithm = config.build_algo()
for _ in range(4):
    algorithm.train()
algorithm.stop()
