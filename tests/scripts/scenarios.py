"""Ways to train with RLlib, one after another on one cluster: python scenarios.py NAME...

Each builds its algorithm as a subclass with the scenario's name, which the report then shows.
"""

import socket
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import ray
from parts import OBSERVATIONS, ZEROS, Hierarchy, Native, Slow, with_slow_loss
from planted import delay
from ray.rllib.algorithms import appo, bc, dqn, impala, marwil, ppo, sac
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune import register_env

SMALL = {"fcnet_hiddens": [16]}
OLD_STACK = {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False}


def small(config, runners=0, env=Slow, **env_config):
    config = config.environment(env, env_config=env_config).env_runners(num_env_runners=runners)
    return config.rl_module(model_config=SMALL)


def small_ppo(runners=0, env=Slow, **env_config):
    config = small(ppo.PPOConfig(), runners, env, **env_config)
    return config.training(train_batch_size_per_learner=40, minibatch_size=20, num_epochs=2)


def slow_loss(config, seconds, **options):
    learner = with_slow_loss(config.get_default_learner_class(), seconds, **options)
    config._learner_class = learner  # The method that sets it differs between versions of Ray.
    return config


def off_policy(config):
    config = config.training(
        num_steps_sampled_before_learning_starts=10, train_batch_size_per_learner=8
    )
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=30)


def DQN():
    buffer = {"type": "parts.SlowEpisodeReplayBuffer", "capacity": 1000, "alpha": 0.6, "beta": 0.4}
    return off_policy(small(dqn.DQNConfig())).training(replay_buffer_config=buffer)


def RemoteDQN():
    return off_policy(small(dqn.DQNConfig(), runners=1))


def SAC():
    return off_policy(small(sac.SACConfig(), continuous=True))


def OwnAlgorithm():
    class Own(Algorithm):
        @classmethod
        def get_default_config(cls):
            return ppo.PPOConfig()

        def training_step(self):
            (runner,) = self.env_runner_group._worker_manager.actors().values()
            episodes = ray.get(runner.sample.remote(num_timesteps=40))
            self.metrics.aggregate([ray.get(runner.get_metrics.remote())], key="env_runners")
            self.learner_group.update(
                episodes=episodes, timesteps={"num_env_steps_sampled_lifetime": 0}
            )

    config = small_ppo(runners=1)
    config.algo_class = Own
    return config


class SlowModule(DefaultPPOTorchRLModule):
    def _forward(self, batch, **kwargs):
        with delay("inference", 0.03):
            return super()._forward(batch, **kwargs)


def MultiAgent():
    specs = {"manager": RLModuleSpec(), "worker": RLModuleSpec(module_class=SlowModule)}
    config = small_ppo(env=Hierarchy).rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)
    )
    config.multi_agent(policies=set(specs), policy_mapping_fn=lambda agent, *_, **__: agent)
    return slow_loss(config, 0.03, only=lambda learner, module_id: module_id == "manager")


def Recurrent():
    config = small_ppo().rl_module(rl_module_spec=RLModuleSpec(module_class=SlowModule))
    return config.rl_module(
        model_config=SMALL | {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}
    )


def SyncVector():
    return small_ppo().env_runners(num_envs_per_env_runner=4)


def AsyncVector():
    config = small_ppo(runners=1, seconds=0.04, name="async step")
    return config.env_runners(num_envs_per_env_runner=2, gym_env_vectorize_mode="async")


def NativeVector():
    config = small_ppo(env=Native)
    return config.env_runners(
        num_envs_per_env_runner=4, gym_env_vectorize_mode="vector_entry_point"
    )


def simulate(port):
    from ray.rllib.env.external.rllink import RLlink, get_rllink_message, send_rllink_message
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    while (link := socket.socket()).connect_ex(("127.0.0.1", port)):
        time.sleep(0.1)
    for _ in range(3):
        with delay("simulator", 1.5):
            outputs = {"action_dist_inputs": [ZEROS[:2]] * 40, "action_logp": [-0.7] * 40}
            episode = SingleAgentEpisode(
                observations=[ZEROS] * 41, actions=[0] * 40, rewards=[1.0] * 40, terminated=True,
                extra_model_outputs=outputs, len_lookback_buffer=0,
            )  # fmt: skip
        message = {"type": RLlink.EPISODES_AND_GET_STATE.name, "episodes": [episode.get_state()]}
        send_rllink_message(link, message | {"timesteps": 40})
        get_rllink_message(link)
    time.sleep(60)


def External():
    from ray.rllib.env.external.env_runner_server_for_external_inference import (
        EnvRunnerServerForExternalInference,
    )

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    threading.Thread(target=simulate, args=[port], daemon=True).start()
    config = small_ppo(env=None, port=port)
    config.environment(observation_space=OBSERVATIONS, action_space=gym.spaces.Discrete(2))
    return config.env_runners(env_runner_cls=EnvRunnerServerForExternalInference)


def TwoLearners():
    config = small_ppo(seconds=0).learners(num_learners=2)
    return slow_loss(config, 0.1, only=lambda learner, module_id: learner._learner_index == 1)


def evaluated(**options):
    overrides = {"env_config": {"name": "evaluation step", "seconds": 0.2, "length": 4}}
    return small_ppo().evaluation(
        evaluation_interval=1, evaluation_duration=1, evaluation_config=overrides, **options
    )


def Evaluation():
    return evaluated()


def ParallelEvaluation():
    return evaluated(evaluation_num_env_runners=1, evaluation_parallel_to_training=True)


def Checkpoints():
    class Saving(ppo.PPO):
        def get_state(self, *args, **kwargs):
            time.sleep(0.1)
            return super().get_state(*args, **kwargs)

        def step(self):
            with delay("checkpoint", 0):
                self.save_to_path(Path("checkpoint").resolve())
            return super().step()

    config = small_ppo()
    config.algo_class = Saving
    return config


def Restart():
    config = small_ppo(runners=1, crash_at=60)
    return config.fault_tolerance(delay_between_env_runner_restarts_s=0)


def old_ppo(runners, **env_config):
    config = ppo.PPOConfig().api_stack(**OLD_STACK).environment(Slow, env_config=env_config)
    config.training(train_batch_size=40, minibatch_size=20, num_epochs=2, model=SMALL)
    return config.env_runners(num_env_runners=runners)


def OldStack():
    return old_ppo(runners=1)


def OldRemoteEnvs():
    register_env("slow", Slow)
    config = old_ppo(runners=0, seconds=0.04, name="remote step").environment("slow")
    return config.env_runners(
        num_envs_per_env_runner=2, remote_worker_envs=True, remote_env_batch_wait_ms=1000
    )


def asynchronous(config, seconds):
    config = small(config, runners=1, seconds=seconds).env_runners(rollout_fragment_length=10)
    config.training(train_batch_size_per_learner=10).learners(num_learners=1)
    return config.reporting(min_time_s_per_iteration=1.5)


def APPO():
    config = asynchronous(appo.APPOConfig(), 0.002).learners(num_aggregator_actors_per_learner=1)
    return slow_loss(config, 0.1)


def IMPALA():
    return asynchronous(impala.IMPALAConfig(), 0.02)


def OldIMPALA():
    config = (
        impala.IMPALAConfig().api_stack(**OLD_STACK).environment(Slow, env_config={"seconds": 0.02})
    )
    config.env_runners(num_env_runners=1, rollout_fragment_length=10).resources(num_gpus=0)
    return config.training(train_batch_size=10, model=SMALL).reporting(min_time_s_per_iteration=2)


def offline(config, continuous=False):
    data = Path(f"episodes-{continuous}").resolve()
    if not data.exists():
        from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

        recording = small_ppo(seconds=0, continuous=continuous).env_runners(
            batch_mode="complete_episodes"
        )
        recording.offline_data(output=f"local://{data}", output_max_rows_per_file=25)
        OfflineSingleAgentEnvRunner(config=recording).sample(num_episodes=25)
    actions = Slow({"continuous": continuous}).action_space
    config = small(config, env=None).environment(
        observation_space=OBSERVATIONS, action_space=actions
    )
    config.training(train_batch_size_per_learner=20)
    return slow_loss(config, 0.05).offline_data(
        input_=[str(data)],
        input_read_episodes=True,
        input_read_batch_size=5,
        dataset_num_iters_per_learner=5,
        map_batches_kwargs={"concurrency": 1},
    )


def BC():
    return offline(bc.BCConfig())


def MARWIL():
    return offline(marwil.MARWILConfig())


def CQL():
    from ray.rllib.algorithms.cql import CQLConfig

    config = offline(CQLConfig(), continuous=True)
    config.lr = None  # Its default fails its own validation.
    return config.environment(Slow, env_config={"continuous": True})  # It builds a runner anyway.


def IQL():
    from ray.rllib.algorithms.iql import IQLConfig

    return offline(IQLConfig(), continuous=True)


def TQC():
    from ray.rllib.algorithms.tqc import TQCConfig

    return off_policy(small(TQCConfig(), continuous=True))


def DreamerV3():
    from ray.rllib.algorithms.dreamerv3 import DreamerV3Config

    config = DreamerV3Config().environment(Slow).env_runners(num_env_runners=0)
    config.training(
        model_size="nano", batch_size_B=2, batch_length_T=8, horizon_H=3, training_ratio=4
    )
    return config.reporting(min_sample_timesteps_per_iteration=12)


def Compiled():
    return small_ppo().framework(
        torch_compile_learner=True,
        torch_compile_learner_dynamo_backend="eager",
        torch_compile_learner_what_to_compile="complete_update",
    )


def train(name):
    config = globals()[name]()
    algorithm = type(name, (config.algo_class,), {})(config)
    # Its iterations go by the clock, so several can pass while the aggregator starts.
    while name == "APPO" and "default_policy" not in algorithm.train().get("learners", {}):
        pass
    for _ in range(5 if name in ("Restart", "IMPALA") else 3):
        algorithm.train()
        if name == "Restart" and not algorithm.env_runner_group.num_healthy_remote_workers():
            algorithm.restore_env_runners(algorithm.env_runner_group)
    algorithm.stop()


if __name__ == "__main__":
    ray.init(num_cpus=8)
    for name in sys.argv[1:]:
        train(name)
    if "Compiled" in sys.argv:
        from torch._dynamo.utils import counters

        print("graphs", counters["stats"]["unique_graphs"])
