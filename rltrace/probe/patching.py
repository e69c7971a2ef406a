"""Puts wrappers in place: on library classes as they load, and on users' overrides of them."""

import functools
import inspect
import operator
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, MethodType, ModuleType
from typing import Any

from rltrace import records
from rltrace.probe.recorder import recorder
from rltrace.probe.sources import is_library
from rltrace.probe.timing import Function, Hook, contain, hide_frame, hooks_on, wrap

_on_import: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)
_method_hooks: dict[type, list[tuple[str, Hook]]] = defaultdict(list)
_adopted: dict[tuple[type, str], tuple[Hook, object]] = {}


class _ImportWatcher:
    """Lets the other finders load a module, and acts as soon as it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _on_import:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                contain(name, self._watch, spec.loader)
                return spec
        return None

    @staticmethod
    def _watch(loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            try:
                execute(module)
            except BaseException as error:
                hide_frame(error)
                raise
            for action in _on_import.pop(module.__name__, ()):
                contain(module.__name__, action, module)

        loader.exec_module = exec_module


_watcher = _ImportWatcher()


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        contain(name, action, sys.modules[name])
        return
    _on_import[name].append(action)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def install(hooks: Iterable[Hook]) -> None:
    for hook in hooks:
        when_imported(hook.target.partition(":")[0], functools.partial(_patch, hook))


def _patch(hook: Hook, module: ModuleType) -> None:
    for alternative in hook.target.partition(":")[2].split("|"):
        class_name, _, name = alternative.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if not hasattr(owner, name):
            continue
        if isinstance(owner, type) and hook.kind != records.INSPECTED:
            _method_hooks[owner].append((name, hook))
        if name in vars(owner):  # Otherwise it is inherited, and the base class has a row.
            original = vars(owner)[name]
            if isinstance(original, staticmethod | classmethod):
                _replace(owner, name, hook, type(original)(wrap(original.__func__, hook)))
            else:
                _replace(owner, name, hook, wrap(original, hook))
            if owner is module:
                # Pickle finds a function by its module, or else takes the timer along.
                getattr(module, name).__module__ = module.__name__
                if getattr(original, "__module__", None) == module.__name__:
                    _follow_imports(name, original, getattr(module, name))
        return
    recorder().note(missing=hook.target)


def _follow_imports(name: str, original: object, replacement: object) -> None:
    """Library modules that were loaded first may have imported the function by name."""
    for module_name, module in list(sys.modules.items()):
        if (
            module_name.startswith(("ray.rllib.", "gymnasium"))
            and vars(module).get(name) is original
        ):
            setattr(module, name, replacement)


def _replace(owner: Any, name: str, hook: Hook, replacement: object) -> None:
    if hook.kind == records.INSPECTED:
        inspection.add(owner, name, vars(owner)[name], replacement)
    else:
        setattr(owner, name, replacement)


class _Adopted(functools.partial[Any]):
    """A wrapper, on a class found at run time, that pickles as the function it wraps.

    Classes from `__main__` travel to actors and into checkpoints by value, methods included.
    """

    __wrapped__: Function

    def __init__(self, wrapper: Function) -> None:
        functools.update_wrapper(self, wrapper)
        self.__wrapped__ = vars(wrapper)["__wrapped__"]

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self.__wrapped__ if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)


def adopt(cls: type, name: str, hook: Hook) -> None:
    """Time a method, in whichever class `cls` gets it from."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    if owner is None or inspection.has(owner, name):
        return
    method = vars(owner)[name]
    targets = [other.target for other in hooks_on(method) if other.phase]
    wanted = not targets or (hook.nests and hook.target not in targets)
    if wanted and isinstance(method, FunctionType | _Adopted) and not _suspends(method):
        replacement = _Adopted(wrap(method, hook))
        _replace(owner, name, hook, replacement)
        if not is_library(owner):
            _adopted[owner, name] = hook, replacement


def _suspends(method: Function) -> bool:
    return inspect.isgeneratorfunction(method) or inspect.iscoroutinefunction(method)


def adopt_overrides(instance: object) -> None:
    """Time the instance's overrides of hooked methods as those methods are timed."""
    for base in type(instance).__mro__:
        for name, hook in _method_hooks.get(base, ()):
            if hook.phase and not hook.around and not hook.nests:
                adopt(type(instance), name, hook)


def renew_adoptions() -> None:
    """Unpickling a class again resets its methods; put the wrappers back."""
    for (owner, name), (hook, replacement) in list(_adopted.items()):
        if vars(owner).get(name) is not replacement:
            del _adopted[owner, name]
            adopt(owner, name, hook)


class _Inspection:
    """Wrappers too costly for every step: in place only while some thread has a window open."""

    def __init__(self) -> None:
        self._swaps: dict[tuple[type, str], tuple[object, object]] = {}
        self._lock = threading.RLock()
        self._windows = 0

    def has(self, owner: type, name: str) -> bool:
        return (owner, name) in self._swaps

    def add(self, owner: type, name: str, original: object, replacement: object) -> None:
        with self._lock:
            self._swaps[owner, name] = original, replacement
            if self._windows:
                setattr(owner, name, replacement)

    def switch(self, on: bool) -> None:
        with self._lock:
            self._windows = max(self._windows + (1 if on else -1), 0)
            for (owner, name), (original, replacement) in self._swaps.items():
                present = vars(owner).get(name)
                if present is original or present is replacement:  # Else the user has patched it.
                    setattr(owner, name, replacement if self._windows else original)

    def reset(self) -> None:
        self._lock, self._windows = threading.RLock(), 1
        self.switch(False)


inspection = _Inspection()
