"""Turns raw/ into one immutable Run. Times are seconds since the launch."""
