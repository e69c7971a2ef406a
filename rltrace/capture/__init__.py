"""Runs beside the job: the launcher, and the counters that it samples."""
