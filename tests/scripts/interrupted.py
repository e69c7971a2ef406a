"""Trains two iterations, then hangs inside an env step until the file `raise` appears."""

import os
import time
from pathlib import Path

import ray
from parts import Slow
from ray.rllib.algorithms.ppo import PPOConfig


class Hanging(Slow):
    def step(self, action):
        if self.lifetime == 50:
            Path("pid").write_text(str(os.getpid()))
            Path("pid").rename("hanging")
            while not Path("raise").exists():
                time.sleep(0.05)
            raise RuntimeError("the simulator broke")
        return super().step(action)


ray.init(num_cpus=2)
algorithm = (
    PPOConfig()
    .environment(Hanging)
    .env_runners(num_env_runners=1)
    .fault_tolerance(restart_failed_env_runners=False)
    .training(train_batch_size_per_learner=20, minibatch_size=20, num_epochs=1)
    .build_algo()
)
for _ in range(3):
    algorithm.train()
raise RuntimeError("the last iteration had no samples")
