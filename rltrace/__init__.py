"""A trace profiler for Ray RLlib."""

from rltrace.probe.spans import span

__all__ = ["span"]
