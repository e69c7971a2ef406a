"""PPO on CartPole with RLlib's defaults and one env runner.

rltrace run examples/ppo_cartpole.py
"""

from ray.rllib.algorithms.ppo import PPOConfig

config = (
    PPOConfig()
    .environment("CartPole-v1")
    .env_runners(num_env_runners=1)
    .training(train_batch_size_per_learner=4000, num_epochs=4)
)
algorithm = config.build_algo()
try:
    for iteration in range(1, 6):
        result = algorithm.train()
        print(f"iteration {iteration}: return {result['env_runners']['episode_return_mean']:.0f}")
finally:
    algorithm.stop()
