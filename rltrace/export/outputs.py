"""Writes the files that are derived from raw/."""

import os
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import IO, NamedTuple

import orjson

from rltrace.analysis.budget import Budget
from rltrace.analysis.call_tree import trees_by_role
from rltrace.analysis.summary import Summary
from rltrace.export.cpuprofile import as_cpuprofile
from rltrace.export.perfetto import write_trace
from rltrace.export.pstat import as_pstat
from rltrace.model.files import parse_note, read_bytes
from rltrace.model.run import Run

TRACE = "trace.json.gz"
SUMMARY = "summary.json"
PAGE = "report.html"
PROFILES = "profiles"


class Analysed(NamedTuple):
    run: Run
    budgets: list[Budget]
    summary: Summary


def as_json(content: object) -> bytes:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(content, option=options)


def are_current(run: Run) -> bool:
    written = parse_note(read_bytes(run.directory / SUMMARY))
    all_there = all((run.directory / name).exists() for name in (TRACE, PAGE, PROFILES))
    return not run.live and written.get("live") is False and all_there


def write_all(analysed: Analysed, all_frames: bool) -> None:
    from rltrace.export.page import as_page  # Its template engine is slow to load.

    run, budgets, summary = analysed
    _write(run.directory / TRACE, partial(write_trace, run, budgets, all_frames=all_frames))
    contents = {PAGE: as_page(*analysed).encode()}
    if (run.directory / PROFILES).is_symlink():  # Someone else's run could point anywhere.
        (run.directory / PROFILES).unlink()
    (run.directory / PROFILES).mkdir(exist_ok=True)
    for role, tree in trees_by_role(run).items():
        contents[f"{PROFILES}/{role}.cpuprofile"] = as_cpuprofile(tree)
        contents[f"{PROFILES}/{role}.pstat"] = as_pstat(tree)
    contents[SUMMARY] = as_json(summary)  # Last, because it vouches for the others.
    for name, content in contents.items():
        _write(run.directory / name, methodcaller("write", content))


def _write(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("xb") as file:
            fill(file)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
