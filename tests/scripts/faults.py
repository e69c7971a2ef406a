"""Trainings with one fault planted each, and healthy ones: python faults.py NAME..."""

import os
import sys
import time

import gymnasium as gym
import numpy as np
import ray
import torch
from parts import Slow
from ray.rllib.algorithms import dqn, ppo
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from scenarios import SlowModule, evaluated, off_policy, slow_loss, small, small_ppo


class SlowToReset(Slow):
    def reset(self, **options):
        time.sleep(0.2)
        return super().reset(**options)


class Stalling(Slow):
    def step(self, action):
        if self.lifetime == 90:
            time.sleep(3)
        return super().step(action)


def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Computing(Slow):
    def step(self, action):
        compute(0.01)
        return super().step(action)


class BusyToReset(Slow):
    def reset(self, **options):
        compute(0.2)
        return super().reset(**options)


class Pictures(Slow):
    observation_space = gym.spaces.Box(0, 1, (50_000,))

    def reset(self, **options):
        return np.ones(50_000, np.float32), super().reset(**options)[1]

    def step(self, action):
        return np.ones(50_000, np.float32), *super().step(action)[1:]


class SlowPiece(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        time.sleep(0.01)
        return batch


class Sleepy(RLlibCallback):
    def on_episode_step(self, **kwargs):
        time.sleep(0.01)


def quick(runners=0, env=Slow):
    return small_ppo(runners, env, seconds=0)


def SlowReset():
    return quick(env=SlowToReset), 3


def BusyReset():
    return small_ppo(0, BusyToReset), 4


def SlowInference():
    return quick().rl_module(rl_module_spec=RLModuleSpec(module_class=SlowModule)), 3


def SlowConnector():
    return quick().env_runners(env_to_module_connector=lambda *_, **__: SlowPiece()), 3


def SlowCallback():
    return quick().callbacks(Sleepy), 3


def SmallBatch():
    return quick().training(train_batch_size_per_learner=1024, minibatch_size=512), 3


def LearnerBound():
    return slow_loss(quick(), 0.15), 3


def SyncCost():
    class SlowToLoad(ppo.PPOConfig().get_default_rl_module_spec().module_class):
        def set_state(self, state):
            time.sleep(0.3)
            super().set_state(state)

    return quick().rl_module(rl_module_spec=RLModuleSpec(module_class=SlowToLoad)), 3


def EvaluationCost():
    return evaluated().environment(env_config={"seconds": 0}), 3


def Stall():
    return quick(env=Stalling), 4


def Timeout():
    return small_ppo(runners=1, seconds=0.02).env_runners(sample_timeout_s=0.5), 5


def IdleCores():
    config = small_ppo(runners=1, env="CartPole-v1").env_runners(num_envs_per_env_runner=256)
    return config.training(
        train_batch_size_per_learner=16384, minibatch_size=16384, num_epochs=1
    ), 4


def Oversubscribed():
    config = quick(runners=3, env=Computing).training(train_batch_size_per_learner=90)
    return config.callbacks(on_environment_created=lambda **_: os.sched_setaffinity(0, CORE)), 3


def Healthy():
    return small_ppo(runners=2, seconds=0.01), 10


def Balanced():
    config = small_ppo(env="CartPole-v1").env_runners(num_envs_per_env_runner=32)
    return config.training(train_batch_size_per_learner=4096, minibatch_size=256), 8


def FillingBuffer():
    torch.set_num_threads(1)
    return off_policy(small(dqn.DQNConfig(), env=Pictures, seconds=0)), 14


def TooShort():
    return small_ppo(), 2


def Unschedulable():
    return quick(runners=50), 1


CORE = {min(os.sched_getaffinity(0))}

if __name__ == "__main__":
    ray.init(num_cpus=8)
    for name in sys.argv[1:]:
        config, iterations = globals()[name]()
        algorithm = type(name, (config.algo_class,), {})(config)
        for _ in range(iterations):
            algorithm.train()
        algorithm.stop()
