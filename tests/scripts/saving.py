"""Trains on a waiting env without end, saving over `checkpoint`. Its first change crashes it."""

from pathlib import Path

from scenarios import small_ppo

config = small_ppo(seconds=0.02).training(train_batch_size_per_learner=64)
algorithm = config.build_algo()
if algorithm.config.num_env_runners + algorithm.config.num_envs_per_env_runner > 1:
    first_change = not Path("crashed").exists()
    Path("crashed").touch()
    assert not first_change, "the first candidate crashes"
while True:
    algorithm.train()
    algorithm.save_to_path(Path("checkpoint").resolve())
