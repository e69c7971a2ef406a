"""Reads the files in raw/, as far as each is whole."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from rltrace import records
from rltrace.errors import UserError
from rltrace.records import Site

NANOSECOND = 1e-9
MAX_FILE_BYTES = 1 << 30  # A year of recording writes less to any one file.
RECORD_COLUMNS = np.dtype(
    [("a", "<i8"), ("b", "<i8"), ("c", "<i8"), ("subject", "<u4"), ("type", "<u4")]
)

Note = dict[str, Any]

NUMBER, NOTHING = int | float, type(None)
RESOURCES = {"CPU": NUMBER, "GPU": NUMBER}
PLACE = (str, int)

# A note's first key says what kind it is. A dict asks for keys, a list for items that are all
# alike, a tuple for one of each, and a set for any one of its members.
SHAPES: dict[str, dict[str, Any]] = {
    "pid": {"pid": int, "node": str, "began": int},
    "site": {"site": int, **Site.__annotations__},
    "lane": {"lane": int, "thread": str},
    "role": {"role": str},
    "actor": {"actor": str, "class_name": str},
    "index": {"index": int},
    "forked_from": {"forked_from": int},
    "trial": {"trial": str},
    "called": {"called": str, "class_name": str, "training": int},
    "training": {"training": int, "algorithm": str, "bases": [str], "of_trial": str | NOTHING,
                 "asynchronous": bool, "settings": dict},
    "resumed": {"resumed": int, "at": NUMBER},
    "tuned_at": {"tuned_at": {PLACE, NOTHING}},
    "trial_needs": {"trial_needs": RESOURCES},
    "cluster": {"cluster": RESOURCES},
    "model": {"model": str, "device": str},
    "torch_peak": {"torch_peak": str, "bytes": NUMBER},
    "closeup": {"closeup": int, "start": int, "names": [(str, str, str, int)],
                "events": [(int, int, int)], "distorted": (int, int)},
    "node": {"node": str},
    "clock": {"clock": int, "ours": int, "round_trip": int},
    "counter": {"counter": int, "name": str, "of": str | int},
    "gpu": {"gpu": int, "name": str, "uuid": str},
    "landmarks": {"landmarks": dict, "rate": int},
    "frame": {"frame": int, "value": (str, str, int)},
    "stack": {"stack": int, "value": [int]},
    "thread": {"thread": int, "value": (str, str)},
    **{kind: {kind: str} for kind in ("problem", "missing", "refused", "no_gpu")},
    **{kind: {kind: bool} for kind in ("stopped", "debugger", "complete")},
}  # fmt: skip


def fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            key in value and fits(value[key], each) for key, each in shape.items()
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    if isinstance(shape, tuple):
        return isinstance(value, list) and len(value) == len(shape) and all(map(fits, value, shape))
    return (
        any(fits(value, each) for each in shape)
        if isinstance(shape, set)
        else isinstance(value, shape)
    )


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} is over 1 GB, more than rltrace writes; remove it to read the rest"
        )
    return path.read_bytes()


def parse_note(text: bytes) -> Note:
    try:
        note = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}
    return note if isinstance(note, dict) else {}


def read_notes(directory: Path) -> list[Note]:
    """With a problem in place of those that are damaged. A last line may be still unfinished."""
    lines = read_bytes(directory / records.NOTES).split(b"\n")[:-1]
    notes = [
        note
        for note in map(parse_note, lines)
        if fits(note, SHAPES.get(next(iter(note), ""), set()))
    ]
    damaged = len(lines) - len(notes)
    return notes + [{"problem": f"{damaged} of its notes are damaged, and were left out"}] * bool(
        damaged
    )


def parse_log(content: bytes | memoryview) -> NDArray[np.void]:
    log = np.frombuffer(content, RECORD_COLUMNS, len(content) // RECORD_COLUMNS.itemsize)
    return log[np.flatnonzero(log["type"])]
