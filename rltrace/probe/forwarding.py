"""Builds wrappers that pass their arguments on without packing them.

`f(*args, **kwargs)` builds a tuple and a dictionary and enters the interpreter anew, which in a
sampling loop costs more than the timing does. Here the wrapper has the function's own signature,
and calls a copy of the function that takes every parameter by position.
"""

import functools
import textwrap
from collections.abc import Callable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CellType, CodeType, FunctionType
from typing import Any

Function = Callable[..., Any]


class Template:
    """The body of a wrapper, with `scope` as its globals, and `function` and `timer` at hand.

    `function({all})` passes the arguments on. `{known}` is a tuple and a dictionary of arguments,
    which hold at least those that can be given by position.
    """

    def __init__(self, body: str, scope: dict[str, Any]) -> None:
        self._body, self._scope = body, scope

    def around(self, function: Function, timer: object) -> Function:
        if not isinstance(function, FunctionType) or function.__code__.co_flags & CO_VARARGS:
            return self._packing(function, timer)
        code = function.__code__
        wrapper = self._closure(_with_signature(self._body, code), _flattened(function), timer)
        wrapper.__defaults__ = function.__defaults__
        wrapper.__kwdefaults__ = function.__kwdefaults__
        return wrapper

    def portably_around(self, function: Function, timer: object) -> Function:
        """For a wrapper that may be pickled, which must not take copies of defaults or globals."""
        if isinstance(function, FunctionType) and _is_flat(function) and not function.__defaults__:
            return self.around(function, timer)
        return self._packing(function, timer)

    def _packing(self, function: Function, timer: object) -> Function:
        code = _compiled(self._body, "*args, **kwargs", "args, kwargs")
        return self._closure(code, function, timer)

    def _closure(self, code: CodeType, function: Function, timer: object) -> FunctionType:
        return FunctionType(code, self._scope, closure=(CellType(function), CellType(timer)))


def _parameter_count(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARKEYWORDS)


def _is_flat(function: FunctionType) -> bool:
    return _parameter_count(function.__code__) == function.__code__.co_argcount


def _flattened(function: FunctionType) -> FunctionType:
    if _is_flat(function):
        return function
    code = function.__code__
    flat = code.replace(
        co_argcount=_parameter_count(code),
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~CO_VARKEYWORDS,
    )
    return FunctionType(flat, function.__globals__, closure=function.__closure__)


def _with_signature(body: str, model: CodeType) -> CodeType:
    """Neither the compiler nor a debugger may take a parameter for a variable of the body's."""
    count = _parameter_count(model)
    names = [f"_{number}, " for number in range(count)]
    code = _compiled(body, "".join(names), f"({''.join(names[: model.co_argcount])}), {{}}")
    return code.replace(
        co_argcount=model.co_argcount,
        co_posonlyargcount=model.co_posonlyargcount,
        co_kwonlyargcount=model.co_kwonlyargcount,
        co_flags=code.co_flags | model.co_flags & CO_VARKEYWORDS,
        co_varnames=model.co_varnames[:count] + _private(code.co_varnames[count:]),
        co_freevars=_private(code.co_freevars),
    )


def _private(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"_rltrace_{name}" for name in names)


@functools.cache
def _compiled(body: str, parameters: str, known: str) -> CodeType:
    source = f"def make(function, timer):\n def wrapper({parameters}):"
    source += textwrap.indent(body.format(all=parameters, known=known), "  ")
    code = compile(source, f"{__file__} (generated)", "exec")
    for _ in ("make", "wrapper"):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code
