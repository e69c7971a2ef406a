"""Writes the files that are derived from raw/."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

import orjson

from rltrace.analysis.budget import Budget
from rltrace.analysis.summary import Summary
from rltrace.export.perfetto import write_trace
from rltrace.model.files import parse_note, read_bytes
from rltrace.model.run import Run

TRACE = "trace.json.gz"
SUMMARY = "summary.json"


def as_json(content: object) -> bytes:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(content, option=options)


def are_current(run: Run) -> bool:
    written = parse_note(read_bytes(run.directory / SUMMARY))
    return not run.live and written.get("live") is False and (run.directory / TRACE).exists()


def write_all(run: Run, budgets: list[Budget], summary: Summary, all_frames: bool) -> None:
    _write(run.directory / TRACE, lambda file: write_trace(run, budgets, file, all_frames))
    # Last, because it vouches for the others.
    _write(run.directory / SUMMARY, lambda file: file.write(as_json(summary)))


def _write(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("xb") as file:
            fill(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
