"""A callback keeps every frame and goes through them all: training slows and memory grows.

rltrace run examples/leaky_callback.py
"""

import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback


class Highlights(RLlibCallback):
    def __init__(self):
        self.frames = []

    def on_episode_step(self, **kwargs):
        self.frames.append(np.ones((200, 300), np.float32))

    def on_sample_end(self, **kwargs):
        self.best = max(self.frames, key=lambda frame: np.histogram(frame)[0].min())


config = (
    PPOConfig()
    .environment("CartPole-v1")
    .env_runners(num_env_runners=0)
    .callbacks(Highlights)
    .training(train_batch_size_per_learner=256, num_epochs=2)
)
algorithm = config.build_algo()
for _ in range(12):
    algorithm.train()
algorithm.stop()
