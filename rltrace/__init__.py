"""A trace profiler for Ray RLlib."""

import importlib
from typing import TYPE_CHECKING, Any

from rltrace.probe.spans import span

if TYPE_CHECKING:
    from rltrace.api import Results, load, record
    from rltrace.errors import UserError

__all__ = ["Results", "UserError", "load", "record", "span"]


def __getattr__(name: str) -> Any:
    # Every actor imports this package, and needs only `span`.
    if name not in __all__:
        raise AttributeError(f"module 'rltrace' has no attribute {name!r}")
    return getattr(importlib.import_module("rltrace.api"), name)
