"""Keeps a copy of a growing raw/ on another machine, by sending only what is new."""

import contextlib
import re
import zlib
from pathlib import Path

from rltrace import records

MAX_BYTES_PER_FILE = 16 << 20  # in one update
SAFE_NAME = re.compile(r"([a-z]+-[\d-]+/){1,2}[a-z\d-]+\.(bin|jsonl)")

Piece = tuple[str, int, bytes]  # file, offset, compressed content


class Source:
    def __init__(self, raw: Path) -> None:
        self._raw = raw
        self._sent: dict[Path, int] = {}
        self._tables: dict[Path, bytes] = {}

    def news(self) -> list[Piece]:
        found = []
        # Notes last, so that they define every site that the lanes before them use.
        for file in (*self._raw.rglob("*.bin"), *self._raw.rglob("*.jsonl")):
            name = file.relative_to(self._raw).as_posix()
            with contextlib.suppress(OSError):  # What was found so far already counts as sent.
                found += [
                    (name, at, zlib.compress(new, 1)) for at, new in self._new_in(file) if new
                ]
        return found

    def _new_in(self, file: Path) -> list[tuple[int, bytes]]:
        is_lane = file.name.startswith(records.LANE_PREFIX)
        offset = self._sent.get(file, records.TABLE_BYTES * is_lane)
        with file.open("rb") as opened:
            opened.seek(offset)
            content = opened.read(MAX_BYTES_PER_FILE)
            opened.seek(0)
            table = _used_slots(opened.read(records.TABLE_BYTES)) if is_lane else b""
        length = content.rfind(b"\n") + 1 if file.suffix == ".jsonl" else _whole_records(content)
        self._sent[file] = offset + length
        changed = table != self._tables.get(file)
        self._tables[file] = table
        return [(offset, content[:length]), (0, table * changed)]


def _whole_records(log: bytes) -> int:
    """The length up to the first record without a type, which is written last."""
    types = log[records.RECORD.size - 4 :: records.RECORD.size]
    return (types + b"\0").index(0) * records.RECORD.size


def _used_slots(table: bytes) -> bytes:
    return table[: -(-len(table.rstrip(b"\0")) // records.SLOT_BYTES) * records.SLOT_BYTES]


def apply(copy: Path, pieces: list[Piece]) -> None:
    for name, offset, content in pieces:
        if SAFE_NAME.fullmatch(name):
            file = copy / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            with file.open("r+b") as opened:
                opened.seek(offset)
                opened.write(zlib.decompress(content))
