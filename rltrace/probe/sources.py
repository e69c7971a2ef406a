"""Finds the user's own code behind a span."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from rltrace.records import Site

LIBRARIES = ("ray", "gymnasium", "torch", "builtins", "abc", "typing")


def is_library(definition: object) -> bool:
    module = getattr(definition, "__module__", None) or ""
    # RLlib's examples are what a user's code looks like, and are often copied or imported as such.
    return module.partition(".")[0] in LIBRARIES and ".examples." not in module


def attribute(instance: object, name: str) -> Any:
    """Or None. It runs no `__getattr__`, and avoids `__dict__`, which slows an object for life."""
    try:
        return object.__getattribute__(instance, name)
    except AttributeError:
        return None


def own_method(instance: object, *names: str) -> Callable[..., Any] | None:
    """The first of these methods that the user wrote."""
    methods = (getattr(type(instance), name, None) for name in names)
    return next((method for method in methods if method and not is_library(method)), None)


def located(site: Site, function: Callable[..., Any] | None) -> Site:
    """The site, pointing at the function's source."""
    function = function and inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    if code is None:
        return site
    name = getattr(function, "__qualname__", code.co_name).rpartition("<locals>.")[2]
    file = str(Path(code.co_filename).absolute())
    return site._replace(file=file, line=code.co_firstlineno, function=name)


def users_caller() -> tuple[str, int] | None:
    """The file and line of the user's innermost frame."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        file = frame.f_code.co_filename
        is_ours = module.partition(".")[0] in (*LIBRARIES, "rltrace", *sys.stdlib_module_names)
        if (".examples." in module or not is_ours) and not file.endswith(
            ("default_worker.py", ".pyx")
        ):
            return str(Path(file).absolute()), frame.f_lineno
        frame = frame.f_back
    return None
