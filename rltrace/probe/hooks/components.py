"""What users plug into runners and learners alike: modules, connectors and callbacks."""

import math
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from rltrace import phases, records
from rltrace.probe import device, layers
from rltrace.probe.lane import Untimed
from rltrace.probe.patching import adopt, adopt_overrides, renew_adoptions
from rltrace.probe.recorder import recorder
from rltrace.probe.sources import is_library, located, own_method
from rltrace.probe.timing import Call, Hook, contain
from rltrace.records import Site

FIRST_PAUSE, LONGEST_PAUSE = 1, 16  # seconds between looks

_policy_names: dict[int, str] = {}


def now_and_then(prepare: Callable[[Any], object]) -> Callable[[Call, Untimed], None]:
    """Look the owner over for things to adopt: at once, and again in case it gains some."""
    looks: dict[tuple[int, int], tuple[float, float]] = {}

    def before(call: Call, _: Untimed) -> None:
        renew_adoptions()
        key, now = (id(call.owner), id(recorder())), time.monotonic()
        if key not in looks:
            weakref.finalize(call.owner, looks.pop, key, None)  # Its id may be used again.
        due, pause = looks.get(key, (0, FIRST_PAUSE))
        if now >= due:
            looks[key] = now + pause, min(2 * pause, LONGEST_PAUSE)
            prepare(call.owner)

    return before


def pointing_at(*methods: str) -> Callable[[Site, Call], Site]:
    return lambda site, call: located(site, own_method(call.owner, *methods))


def _policy_name(call: Call) -> str | None:
    return _policy_names.get(id(call.owner))


def per_policy(phase: str, *methods: str) -> Hook:
    def describe(site: Site, call: Call) -> Site | None:
        name = _policy_name(call)
        return None if name is None else pointing_at(*methods)(site._replace(detail=name), call)

    return Hook(
        "policies", phase, kind=records.PLAIN, nests=True, key=_policy_name, describe=describe
    )


def adopt_policies(policies: dict[Any, Any], hooks: dict[str, Hook]) -> None:
    """Time each policy's own methods, and where there are several, each policy apart."""
    for name, policy in policies.items():
        adopt_overrides(policy)
        if len(policies) > 1:
            if id(policy) not in _policy_names:  # Once it is removed, another may get its id.
                weakref.finalize(policy, _policy_names.pop, id(policy), None)
            _policy_names[id(policy)] = str(name)
            for method, hook in hooks.items():
                adopt(type(policy), method, hook)


def modules_in(module: Any) -> dict[Any, Any]:
    return dict(getattr(module, "_rl_modules", None) or {"": module})


def in_users_module(*methods: str) -> Callable[[Site, Call], Site]:
    def describe(site: Site, call: Call) -> Site:
        modules = [getattr(m, "module", m) for m in modules_in(call.owner).values()]  # Under DDP.
        only = modules[0] if len(modules) == 1 else call.owner
        return located(site, own_method(only, *methods))

    return describe


def _describe_piece(site: Site, call: Call) -> Site:
    site = site._replace(detail=type(call.owner).__name__)
    return pointing_at("__call__", "preprocess")(site, call)


def _piece_hook(kind: str) -> Hook:
    return Hook("connector pieces", phases.CONNECTOR, kind=kind, nests=True,
                key=lambda call: type(call.owner), describe=_describe_piece)  # fmt: skip


# The user's pieces are timed on every call: a window could miss one that is slow now and then.
USERS_PIECE, LIBRARY_PIECE = _piece_hook(records.PLAIN), _piece_hook(records.INSPECTED)


def _pieces(pipeline: Any) -> Iterator[Any]:
    for piece in getattr(pipeline, "connectors", ()):
        yield from _pieces(piece) if hasattr(piece, "connectors") else (piece,)


def adopt_pieces(*pipelines: Any) -> None:
    classes = {type(piece) for pipeline in pipelines for piece in _pieces(pipeline)}
    for cls in sorted(classes, key=is_library):
        adopt(cls, "__call__", LIBRARY_PIECE if is_library(cls) else USERS_PIECE)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def callback_objects(callbacks: Any) -> list[Any]:
    """The callbacks, with any that only forwards to others replaced by those."""
    return [one for each in as_list(callbacks) for one in getattr(each, "_callback_list", [each])]


def _describe_callback(site: Site, call: Call) -> Site | None:
    event = call.argument(0, "callback_name")
    objects = callback_objects(call.argument(1, "callbacks_objects"))
    handlers = [own_method(callback, event) for callback in objects]
    handlers += as_list(call.argument(2, "callbacks_functions"))
    handler = next(filter(None, handlers), None)
    return handler and located(site._replace(detail=event), handler)


def callback_hook(module: str) -> Hook:
    return Hook(f"{module}:make_callback", phases.CALLBACK, kind=records.PLAIN,
                key=lambda call: call.argument(0, "callback_name"),
                describe=_describe_callback)  # fmt: skip


def note_model(stage: str, module: Any) -> None:
    """Where the parameters are, how many threads torch uses, and how cost grows with rows."""
    import torch

    models = [m for m in modules_in(module).values() if isinstance(m, torch.nn.Module)]
    parameters = [parameter for model in models for parameter in model.parameters()]
    if not parameters:
        return
    facts = {**device.watch(stage, parameters[0].device), "torch_threads": torch.get_num_threads()}
    if hasattr(os, "sched_getaffinity"):
        facts["cpus"] = len(os.sched_getaffinity(0))
    if not recorder().is_news(("model", stage), facts):
        return
    space = getattr(models[0], "observation_space", getattr(models[0], "obs_space", None))
    shape = tuple(getattr(space, "shape", None) or ())
    sizes = {
        "parameters": sum(parameter.numel() for parameter in parameters),
        "observation_bytes": math.prod(shape) * space.dtype.itemsize
        if space is not None and shape
        else 0,
    }
    timings = None
    if facts["device"] == "cpu":
        timings = contain("the model's layers", layers.seconds_by_rows, models, shape)
    recorder().note(model=stage, **facts, **sizes, layers=timings)
