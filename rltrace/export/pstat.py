"""A call tree in the shape that cProfile saves, which PyCharm, pstats and snakeviz open."""

import marshal
from collections import defaultdict

import numpy as np

from rltrace.analysis.call_tree import Branch, Function
from rltrace.model.run import Floats

Key = tuple[str, int, str]


def as_pstat(tree: Branch) -> bytes:
    # Primitive calls, calls, own time and cumulative time: for a function, and from each caller.
    figures: dict[Key, Floats] = defaultdict(lambda: np.zeros(4))
    callers: dict[Key, dict[Key, Floats]] = defaultdict(lambda: defaultdict(lambda: np.zeros(4)))
    for path, branch in tree.walk():
        key, calls = _key(path[-1]), max(branch.calls, 1)
        is_primitive = key not in map(_key, path[:-1])
        row = np.array([calls * is_primitive, calls, branch.own, branch.total * is_primitive])
        figures[key] += row
        if len(path) > 1:
            callers[key][_key(path[-2])] += row[[1, 0, 2, 3]]  # cProfile swaps the counts here.
    return marshal.dumps({
        key: (*_plain(row), {caller: _plain(each) for caller, each in callers[key].items()})
        for key, row in figures.items()
    })  # fmt: skip


def _key(function: Function) -> Key:
    return (
        (function.file, function.line, function.name) if function.file else ("~", 0, function.name)
    )


def _plain(row: Floats) -> tuple[int, int, float, float]:
    return int(row[0]), int(row[1]), float(row[2]), float(row[3])
