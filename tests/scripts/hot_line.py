"""PPO whose env has one hot line, three calls deep: python hot_line.py ITERATIONS [RUNNERS]

While the file `hang` exists, the env hangs instead.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import ray
from parts import Slow
from scenarios import small_ppo

HANG = Path(os.environ.get("HANG", "hang"))
MATRIX = np.random.default_rng(0).random((150, 150))


class Physics(Slow):
    def step(self, action):
        self.advance()
        return super().step(action)

    def advance(self):
        while HANG.exists():
            time.sleep(0.2)  # the stuck line
        return self.solve()

    def solve(self):
        scaled = MATRIX * 2
        return np.linalg.eigvals(scaled)  # the hot line


ray.init(num_cpus=None if "RAY_ADDRESS" in os.environ else 4)
config = small_ppo(int((sys.argv[2:] or [1])[0]), Physics, seconds=0.001)
algorithm = config.training(train_batch_size_per_learner=100).build_algo()
for iteration in range(int(sys.argv[1])):
    algorithm.train()
    Path(f"iteration-{iteration + 1}").touch()
algorithm.stop()
