"""Gymnasium and torch without RLlib."""

import gymnasium as gym
import torch
from planted import delay

import rltrace


class Own(gym.Env):
    def reset(self, *, seed=None, options=None):
        with delay("env.reset", 0.01):
            return 0, {}

    def step(self, action):
        with delay("env.step", 0.01):
            return 0, 0.0, False, False, {}


class SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        with delay("learn.backward", 0.04):
            return gradient


class SlowSGD(torch.optim.SGD):
    def step(self):
        with delay("learn.optimizer", 0.02):
            return super().step()


env, weight = Own(), torch.nn.Parameter(torch.ones(3))
optimizer = SlowSGD([weight], lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
for _ in range(20):
    with rltrace.span("rollout"):
        env.reset(), env.step(0)
    SlowGradient.apply(weight).sum().backward()
    optimizer.step()
    schedule.step()

made = gym.make("CartPole-v1")
made.reset(), made.step(0)
native = gym.make_vec("CartPole-v1", num_envs=8)
native.reset(), native.step(native.action_space.sample())

adam = torch.optim.Adam([weight])


@torch.compile(backend="eager", fullgraph=True)
@rltrace.span("compiled")
def doubled(value):
    with rltrace.span("inside"):
        return value * 2


@torch.compile(backend="eager")
def update():
    doubled(weight).sum().backward()
    adam.step()


doubled(weight), update(), update()
print("graphs", torch._dynamo.utils.counters["stats"]["unique_graphs"])
