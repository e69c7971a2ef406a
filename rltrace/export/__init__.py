"""One output per module."""
