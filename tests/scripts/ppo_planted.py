"""Seeded PPO with a delay wherever users put code: python ppo_planted.py RUNNERS LEARNERS

All classes live in `__main__`, so they reach actors and checkpoints by value.
"""

import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import ray
from planted import delay
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModuleSpec


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        assert (
            not config.worker_index or os.environ["OWN_HOOK"] == os.environ["OWN_VARIABLE"] == "1"
        )

    def reset(self, *, seed=None, options=None):
        with delay("env.reset", 0.02):
            super().reset(seed=seed)
            self.steps = 0
            return self.observe(), {}

    def step(self, action):
        with delay("env.step", 0.006):
            self.steps += 1
            return self.observe(), float(action), self.steps == 10, False, {}

    def observe(self):
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)


class Module(DefaultPPOTorchRLModule):
    def forward_exploration(self, batch, **kwargs):
        with delay("inference", 0.006):
            return super().forward_exploration(batch, **kwargs)


class Piece(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        with delay("connector", 0.006):
            return batch


class Callback(RLlibCallback):
    def on_episode_step(self, **kwargs):
        with delay("callback", 0.006):
            pass


class Learner(PPOTorchLearner):
    def compute_losses(self, *, fwd_out, batch):
        with delay("learn.loss", 0.02):
            return super().compute_losses(fwd_out=fwd_out, batch=batch)


def own_hook():
    os.environ["OWN_HOOK"] = "1"


ray.init(
    num_cpus=4,
    runtime_env={"worker_process_setup_hook": own_hook, "env_vars": {"OWN_VARIABLE": "1"}},
)
algorithm = (
    PPOConfig()
    .environment(Walk, env_config={"api_key": "hunter2-secret"})
    .env_runners(num_env_runners=int(sys.argv[1]), env_to_module_connector=lambda *_, **__: Piece())
    .learners(num_learners=int(sys.argv[2]), learner_class=Learner)
    .rl_module(rl_module_spec=RLModuleSpec(module_class=Module))
    .callbacks(Callback)
    .training(train_batch_size_per_learner=48, minibatch_size=16, num_epochs=3)
    .debugging(seed=7)
    .build_algo()
)
for _ in range(3):
    print("loss", float(algorithm.train()["learners"]["default_policy"]["total_loss"]).hex())
algorithm.save_to_path(Path("checkpoint").resolve())
algorithm.stop()
