"""Reads the files in raw/, as far as each is whole."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from rltrace import records

NANOSECOND = 1e-9
RECORD_COLUMNS = np.dtype(
    [("a", "<i8"), ("b", "<i8"), ("c", "<i8"), ("subject", "<u4"), ("type", "<u4")]
)

Note = dict[str, Any]


def read_bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def parse_note(text: bytes) -> Note:
    try:
        note = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}
    return note if isinstance(note, dict) else {}


def read_notes(directory: Path) -> list[Note]:
    return [parse_note(line) for line in read_bytes(directory / records.NOTES).splitlines()]


def parse_log(content: bytes | memoryview) -> NDArray[np.void]:
    log = np.frombuffer(content, RECORD_COLUMNS, len(content) // RECORD_COLUMNS.itemsize)
    return log[np.flatnonzero(log["type"])]
