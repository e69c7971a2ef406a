"""Env runners on the new API stack."""

import functools
from typing import Any

from rltrace import phases, records
from rltrace.probe.hooks import components
from rltrace.probe.hooks.components import in_users_module, now_and_then, per_policy
from rltrace.probe.patching import adopt_overrides, install
from rltrace.probe.sources import is_library
from rltrace.probe.timing import Hook

RUNNER_MODULES = {
    "ray.rllib.env.single_agent_env_runner": "SingleAgentEnvRunner",
    "ray.rllib.env.multi_agent_env_runner": "MultiAgentEnvRunner",
}
FORWARDS = {
    name: (name, f"_{name}", "_forward") for name in ("forward_exploration", "forward_inference")
}
POLICY_HOOKS = {name: per_policy(phases.INFERENCE, *own) for name, own in FORWARDS.items()}


@functools.cache
def _time_callbacks() -> None:
    """Only once a user's callback is seen: RLlib calls its own empty ones on every step."""
    install(map(components.callback_hook, RUNNER_MODULES))


def _has_callbacks(runner: Any) -> bool:
    objects = components.callback_objects(getattr(runner, "_callbacks", None))
    functions = (v for k, v in vars(runner.config).items() if k.startswith("callbacks_on_"))
    return any(functions) or not all(is_library(type(callback)) for callback in objects)


def _prepare(runner: Any) -> None:
    if _has_callbacks(runner):
        _time_callbacks()
    pipelines = (getattr(runner, name, None) for name in ("_env_to_module", "_module_to_env"))
    components.adopt_pieces(*pipelines)
    if (module := getattr(runner, "module", None)) is not None:
        adopt_overrides(module)
        components.adopt_policies(components.modules_in(module), POLICY_HOOKS)
        components.note_model(phases.SAMPLE, module)


BASE = "ray.rllib.env.env_runner:EnvRunner"
RUNNERS = [f"{module}:{name}" for module, name in RUNNER_MODULES.items()]
MODULES = (
    "ray.rllib.core.rl_module.rl_module:RLModule",
    "ray.rllib.core.rl_module.torch.torch_rl_module:TorchRLModule",
)
EXTERNAL = (
    "ray.rllib.env.external.env_runner_server_for_external_inference:"
    "EnvRunnerServerForExternalInference",
    "ray.rllib.env.tcp_client_inference_env_runner:TcpClientInferenceEnvRunner",
)

HOOKS = (
    Hook(f"{BASE}.__init__", before=lambda call, _: adopt_overrides(call.owner)),
    # Their `sample` only waits for the simulator, whose steps cannot be seen from here.
    *(Hook(f"{runner}.sample", phases.ENV_STEP, "external simulator", rows=0)
      for runner in EXTERNAL),
    *(Hook(f"{runner}.sample", phases.SAMPLE, kind=records.STAGE, before=now_and_then(_prepare))
      for runner in (BASE, *RUNNERS, *EXTERNAL)),
    *(Hook(f"{runner}.{method}", phase) for runner in RUNNERS for method, phase in (
        ("get_state", phases.SYNC), ("set_state", phases.SYNC), ("get_metrics", phases.METRICS),
    )),
    *(Hook(f"{module}.{name}", phases.INFERENCE, kind=records.PLAIN, describe=in_users_module(*own))
      for module in MODULES for name, own in FORWARDS.items()),
    Hook("ray.rllib.connectors.connector_pipeline_v2:ConnectorPipelineV2.__call__",
         phases.CONNECTOR, kind=records.PLAIN),
)  # fmt: skip
