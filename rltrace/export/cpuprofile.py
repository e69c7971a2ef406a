"""A call tree as a V8 CPU profile, which VS Code and speedscope open."""

from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import orjson

from rltrace.analysis.call_tree import Branch, Function


def as_cpuprofile(tree: Branch) -> bytes:
    samples, lengths = [], []
    by_path: dict[tuple[Function, ...], dict[str, Any]] = {(): _node(1, Function("(root)"))}
    for path, branch in tree.walk():
        node = by_path[path] = _node(len(by_path) + 1, path[-1])
        by_path[path[:-1]]["children"].append(node["id"])
        if micros := round(branch.own * 1e6):
            node["hitCount"] = 1
            samples.append(node["id"])
            lengths.append(micros)
    # A sample lasts until the next one. The last, in the root, only marks the end.
    return orjson.dumps({
        "nodes": list(by_path.values()),
        "samples": [*samples, 1],
        "timeDeltas": [0, *lengths],
        "startTime": 0,
        "endTime": sum(lengths),
    })  # fmt: skip


def _node(number: int, function: Function) -> dict[str, Any]:
    is_file = PurePath(function.file).is_absolute()
    frame = {
        "functionName": function.name,
        "scriptId": "0",
        "url": f"file:///{quote(PurePath(function.file).as_posix().lstrip('/'), safe='/:')}"
        if is_file
        else "",
        "lineNumber": max(function.line - 1, 0),  # From 0. A negative one would mean "system code".
        "columnNumber": 0,
    }
    return {"id": number, "callFrame": frame, "hitCount": 0, "children": []}
