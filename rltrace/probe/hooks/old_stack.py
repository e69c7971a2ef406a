"""The old API stack: RolloutWorker and Policy."""

from typing import Any

from rltrace import phases, records
from rltrace.probe.hooks import components, envs
from rltrace.probe.hooks.components import now_and_then, per_policy, pointing_at
from rltrace.probe.hooks.targets import ALGORITHM
from rltrace.probe.patching import adopt
from rltrace.probe.recorder import recorder
from rltrace.probe.sources import own_method
from rltrace.probe.timing import Call, Hook
from rltrace.records import Site

POLICY_HOOKS = {
    "compute_actions_from_input_dict": per_policy(phases.INFERENCE),
    "learn_on_loaded_batch": per_policy(phases.LEARN),
    "learn_on_batch": per_policy(phases.LEARN),
}
CALLBACK_HOOKS = {
    event: Hook("callbacks", phases.CALLBACK, event, records.PLAIN, describe=pointing_at(event))
    for event in (
        "on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end",
        "on_postprocess_trajectory", "on_sample_end", "on_learn_on_batch",
    )
}  # fmt: skip


def _prepare(worker: Any) -> None:
    if worker.async_env is not None and not worker.config.remote_worker_envs:
        for env in worker.async_env.get_sub_environments():
            envs.adopt_env(env)
    _prepare_policies(worker)


def _prepare_policies(worker: Any) -> None:
    policies = dict(worker.policy_map.cache)  # Going through the map would load swapped-out ones.
    components.adopt_policies(policies, POLICY_HOOKS)
    for callback in components.callback_objects(worker.callbacks):
        for event, hook in CALLBACK_HOOKS.items():
            if own_method(callback, event):
                adopt(type(callback), event, hook)
    for policy in list(policies.values())[:1]:
        for stage in (phases.SAMPLE, phases.LEARN)[: 1 if worker.worker_index else 2]:
            components.note_model(stage, getattr(policy, "model", None))


def _if_in_loss(site: Site, call: Call) -> Site | None:
    """A policy's loss runs the forward pass itself."""
    in_loss = recorder().lane().node.site.phase in (phases.LEARN_LOSS, phases.LEARN)
    return pointing_at("forward")(site, call) if in_loss else None


WORKER = "ray.rllib.evaluation.rollout_worker:RolloutWorker"
LOOP = "ray.rllib.evaluation.env_runner_v2:EnvRunnerV2"
POLICIES = (
    "ray.rllib.policy.torch_policy_v2:TorchPolicyV2",
    "ray.rllib.policy.torch_policy:TorchPolicy",
)
TRAIN_OPS = "ray.rllib.execution.train_ops"
PLAIN = records.PLAIN

HOOKS = (
    Hook(f"{WORKER}.__init__", after=lambda call, *_: _prepare_policies(call.owner)),
    Hook(f"{WORKER}.sample", phases.SAMPLE, kind=records.STAGE, before=now_and_then(_prepare)),
    Hook(f"{WORKER}.get_weights", phases.SYNC),
    Hook(f"{WORKER}.set_weights", phases.SYNC),
    Hook(f"{WORKER}.set_global_vars", phases.SYNC),
    Hook(f"{WORKER}.get_metrics", phases.METRICS),
    Hook(f"{LOOP}._do_policy_eval", phases.INFERENCE, kind=PLAIN),
    Hook("ray.rllib.connectors.agent.pipeline:AgentConnectorPipeline.__call__", phases.CONNECTOR,
         kind=PLAIN),
    Hook("ray.rllib.connectors.action.pipeline:ActionConnectorPipeline.__call__", phases.CONNECTOR,
         kind=PLAIN),
    Hook("ray.rllib.evaluation.episode_v2:EpisodeV2.postprocess_episode", phases.CONNECTOR,
         "postprocessing", PLAIN),
    *(envs.env_hook(f"ray.rllib.env.remote_base_env:{actor}.{method}", method)
      for actor in ("_RemoteSingleAgentEnv", "_RemoteMultiAgentEnv") for method in envs.METHODS),
    Hook("ray.rllib.env.external_env:ExternalEnvWrapper.poll", phases.ENV_STEP,
         "external simulator", PLAIN),

    Hook(f"{TRAIN_OPS}:train_one_step", phases.LEARN, kind=records.STAGE),
    Hook(f"{TRAIN_OPS}:multi_gpu_train_one_step", phases.LEARN, kind=records.STAGE),
    *(row for policy in POLICIES for row in (
        Hook(f"{policy}.learn_on_batch", phases.LEARN, kind=records.STAGE),
        Hook(f"{policy}.learn_on_loaded_batch", phases.LEARN, kind=records.STAGE),
        Hook(f"{policy}.load_batch_into_buffer", phases.LEARN_BATCH),
        Hook(f"{policy}.apply_gradients", phases.LEARN_OPTIMIZER, kind=PLAIN),
    )),
    Hook(f"{POLICIES[0]}.loss", phases.LEARN_LOSS, kind=PLAIN, describe=pointing_at("loss")),
    Hook("ray.rllib.models.modelv2:ModelV2.__call__", phases.LEARN_FORWARD, kind=PLAIN,
         describe=_if_in_loss, is_landmark=False),
    Hook("ray.rllib.utils.replay_buffers.utils:update_priorities_in_replay_buffer", phases.REPLAY,
         "priorities"),
    Hook(f"{ALGORITHM}._sync_filters_if_needed", phases.SYNC, "filters"),
    Hook(f"{ALGORITHM}._compile_iteration_results_old_api_stack", phases.METRICS),
    Hook("ray.rllib.evaluation.metrics:collect_episodes", phases.METRICS),
)  # fmt: skip
