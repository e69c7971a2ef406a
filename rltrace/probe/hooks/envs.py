"""Gymnasium envs, with or without RLlib around them."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from rltrace import phases, records
from rltrace.probe.hooks.remote import base_names
from rltrace.probe.lane import Untimed
from rltrace.probe.patching import adopt
from rltrace.probe.sources import attribute, located, own_method
from rltrace.probe.timing import Call, Hook, contain
from rltrace.records import Site

METHODS = {"step": phases.ENV_STEP, "reset": phases.ENV_RESET}


def _layers(env: Any) -> Iterator[Any]:
    """The env and its wrappers, innermost first."""
    inner = attribute(env, "env")
    if inner is not None and inner is not env:
        yield from _layers(inner)
    yield env


def env_hook(target: str, method: str) -> Hook:
    def describe(site: Site, call: Call) -> Site:
        layers = list(_layers(call.owner))
        own = next(filter(None, (own_method(layer, method) for layer in layers)), None)
        is_vector = method == "step" and "VectorEnv" in base_names(call.owner)
        rows = int(call.owner.num_envs) if is_vector else 1
        return located(site._replace(detail=type(layers[0]).__name__, rows=rows), own)

    return Hook(target, METHODS[method], kind=records.PLAIN, describe=describe)


ADOPTED = {method: env_hook("envs", method) for method in METHODS}


def adopt_env_class(cls: type) -> None:
    for method, hook in ADOPTED.items():
        adopt(cls, method, hook)


def adopt_env(env: Any) -> None:
    """Time an env that `gym.make` has not wrapped."""
    if not any("OrderEnforcing" in base_names(layer) for layer in _layers(env)):
        adopt_env_class(type(env))


def adopt_new_env_classes(core: ModuleType) -> None:
    """Scripts often build their env by calling its class, which no function of gymnasium sees."""

    def adopt_own_methods(cls: Any) -> None:
        if not cls.__module__.startswith("gymnasium.") and not issubclass(cls, core.Wrapper):
            for method in METHODS.keys() & vars(cls).keys():
                contain("envs", adopt, cls, method, ADOPTED[method])
        for subclass in cls.__subclasses__():  # Those defined before recording began.
            adopt_own_methods(subclass)

    def init_subclass(cls: Any, /, **options: Any) -> None:
        super(core.Env, cls).__init_subclass__(**options)
        adopt_own_methods(cls)

    core.Env.__init_subclass__ = classmethod(init_subclass)
    adopt_own_methods(core.Env)


def _vectorised(call: Call, _: Untimed, env: Any) -> None:
    names = base_names(env.unwrapped)
    if "SyncVectorEnv" in names:
        for sub_env in env.unwrapped.envs:
            adopt_env(sub_env)
    elif "AsyncVectorEnv" not in names:
        adopt_env_class(type(env.unwrapped))


def _for_children(site: Site, call: Call) -> Site:
    return site._replace(peer=records.CHILDREN)


HOOKS = (
    *(env_hook(f"gymnasium.wrappers.common:OrderEnforcing.{method}", method) for method in METHODS),
    Hook("gymnasium.envs.registration:make_vec", after=_vectorised),
    *(Hook(f"gymnasium.vector.async_vector_env:AsyncVectorEnv.{method}", phases.WAIT,
           phases.ENV_PROCESSES, records.PLAIN, describe=_for_children) for method in METHODS),
)  # fmt: skip
