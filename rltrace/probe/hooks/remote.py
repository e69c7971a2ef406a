"""Ray itself: remote calls, their execution, waiting for them, and who each actor is."""

import sys
from typing import Any

from rltrace import phases, records
from rltrace.probe.lane import Untimed
from rltrace.probe.recorder import ancestors, recorder
from rltrace.probe.sources import attribute
from rltrace.probe.timing import Call, Function, Hook, wrap
from rltrace.records import Site

# An object id begins with its task's id: 8 bytes of its own, then the actor's 16.
TASK_BYTES, ACTOR_BYTES = slice(0, 8), slice(8, 24)

ROLE_OF_BASE_CLASS = {
    "EnvRunner": phases.ENV_RUNNER,
    "Learner": phases.LEARNER,
    "AggregatorActor": phases.AGGREGATOR,
    "Trainable": phases.ALGORITHM,
    "_RemoteSingleAgentEnv": phases.ENV,
    "_RemoteMultiAgentEnv": phases.ENV,
    "Env": phases.ENV,
}

_called: set[bytes] = set()  # the actors that this process has called
_identity: dict[str, Any] = {}


def base_names(instance: object) -> list[str]:
    """The library classes that it derives from; by name, as they move between releases."""
    bases = type(instance).__mro__
    return [base.__name__ for base in bases if base.__module__.startswith(("ray.", "gymnasium."))]


def _task_tag(identifier: Any) -> int:
    return int.from_bytes(identifier.binary()[TASK_BYTES], "little", signed=True)


def _submitted(call: Call, node: Untimed, result: Any) -> None:
    reference = result[0] if isinstance(result, list) and result else result
    if hasattr(reference, "binary"):
        node.tag(_task_tag(reference))
    handle = call.owner
    actor = handle._actor_id.binary()
    if node.timed and recorder().is_news((actor, node)):
        _called.add(actor)
        training = max(caller.site.training for caller in ancestors(node.timed))
        if recorder().is_news((actor, training)):
            class_name = handle._ray_actor_creation_function_descriptor.class_name
            recorder().note(called=actor.hex(), class_name=class_name, training=training)


def _packed(call: Call, _: Untimed, packed: Any) -> None:
    inside = {node.site.phase for node in ancestors(recorder().lane().node)}
    role = _identity.get("role")
    if inside & {phases.STARTUP, phases.CHECKPOINT}:
        return
    if phases.SYNC in inside or role == phases.LEARNER:
        recorder().gauge(records.WEIGHT_BYTES, packed.total_bytes)
    elif phases.LEARN in inside or role in (phases.ENV_RUNNER, phases.AGGREGATOR):
        recorder().gauge(records.SAMPLE_BYTES, packed.total_bytes)


def _identify(actor: Any) -> None:
    if not _identity:
        roles = (ROLE_OF_BASE_CLASS.get(name) for name in base_names(actor))
        _identity.update(
            actor=_worker().actor_id.hex(),
            class_name=type(actor).__name__,
            role=next(filter(None, roles), phases.WORKER),
        )
        recorder().note(**_identity)
    # Neither is known before the constructor has run, and a learner's rank comes later still.
    role = _identity["role"]
    facts = {
        "index": attribute(actor, "_learner_index" if role == phases.LEARNER else "worker_index")
    }
    if role == phases.ENV_RUNNER and attribute(attribute(actor, "config"), "in_evaluation"):
        facts["role"] = phases.EVAL_RUNNER
    if isinstance(facts["index"], int) and not facts.items() <= _identity.items():
        _identity.update(facts)
        recorder().note(**facts)


def _worker() -> Any:
    return sys.modules["ray._private.worker"].global_worker


def _executing(call: Call, node: Untimed) -> None:
    node.tag(_task_tag(_worker().current_task_id))
    _identify(call.owner)


def _timing_executors(make_executor: Function) -> Function:
    def make_timed_executor(*args: Any, **kwargs: Any) -> Function:
        executor = make_executor(*args, **kwargs)
        phase = phases.STARTUP if executor.name == "__init__" else phases.OTHER
        hook = Hook("actor methods", phase, executor.name, records.TASK, before=_executing,
                    after=lambda call, *_: _identify(call.owner))  # fmt: skip
        return wrap(executor, hook)

    return make_timed_executor


def _waiting_on(target: str, peer: Function) -> Hook:
    def describe(site: Site, call: Call) -> Site:
        return site._replace(peer=peer(call).hex())

    return Hook(target, phases.WAIT, key=peer, describe=describe)


def _producer(references: Any) -> bytes:
    """The actor that is to produce the first of them, if this process asked it to."""
    first: Any = references[0] if isinstance(references, list) and references else None
    actor: bytes = first.binary()[ACTOR_BYTES] if hasattr(first, "binary") else b""
    return actor if actor in _called else b""


def _first_of_group(call: Call) -> bytes:
    return next((handle._actor_id.binary() for handle in call.owner._actors.values()), b"")


SERIALIZER = "ray._private.serialization:SerializationContext"

HOOKS = (
    Hook("ray.actor:ActorHandle._actor_method_call", phases.SERIALIZE, "remote call", records.CALL,
         after=_submitted),
    Hook("ray._private.function_manager:FunctionActorManager._make_actor_method_executor",
         around=_timing_executors),
    Hook(f"{SERIALIZER}.serialize", phases.SERIALIZE, "pack", after=_packed),
    Hook(f"{SERIALIZER}.deserialize_objects", phases.SERIALIZE, "unpack"),
    Hook("ray._private.worker:Worker.put_object", phases.SERIALIZE, "ray.put"),
    _waiting_on("ray:wait", lambda call: _producer(call.argument(0, "ray_waitables"))),
    _waiting_on("ray._private.worker:Worker.get_objects",
                lambda call: _producer(call.argument(1, "object_refs"))),
    _waiting_on("ray.rllib.utils.actor_manager:FaultTolerantActorManager._fetch_result",
                _first_of_group),
)  # fmt: skip
