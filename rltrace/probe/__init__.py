"""Runs inside every traced process, on the standard library alone."""
