"""One runner has a harder level than the other, and PPO waits for it in every iteration.

rltrace run examples/straggler.py
"""

import time

import gymnasium as gym
from ray.rllib.algorithms.ppo import PPOConfig


class Levels(gym.Wrapper):
    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1"))
        self.step_seconds = 0.012 if config.worker_index == 2 else 0.001

    def step(self, action):
        time.sleep(self.step_seconds)
        return super().step(action)


config = (
    PPOConfig()
    .environment(Levels)
    .env_runners(num_env_runners=2)
    .training(train_batch_size_per_learner=128, num_epochs=4)
)
algorithm = config.build_algo()
for _ in range(4):
    algorithm.train()
algorithm.stop()
