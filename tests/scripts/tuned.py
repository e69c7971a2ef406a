"""Ray Tune, without a stopping rule of its own: two trials by Tuner, then two by tune.run."""

from pathlib import Path

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPO
from scenarios import small_ppo


def function_trainable(_):
    algorithm = small_ppo().build_algo()
    while True:
        tune.report({"steps": algorithm.train()["num_env_steps_sampled_lifetime"]})


ray.init(num_cpus=2)  # One trial at a time.
storage = str(Path("results").resolve())
config = small_ppo(runners=1).training(lr=tune.grid_search([1e-3, 1e-4]))
results = tune.Tuner(PPO, param_space=config, run_config=tune.RunConfig(storage_path=storage)).fit()
assert not results.errors
tune.run(PPO, config=small_ppo().to_dict(), storage_path=storage)
tune.run(function_trainable, storage_path=storage)
print("tuned")
