"""Files that keep what was written when their process is killed."""

import contextlib
import errno
import json
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrace.records import ENDING, NOTES, RECORD, TABLE_BYTES

CHUNK_BYTES = 64 << 10  # A multiple of every platform's mapping granularity.


def _refuse_if_ended(path: Path) -> None:
    """An actor can outlive its run, which must not change any more."""
    if (path.parents[1] / ENDING).exists():
        raise OSError(errno.EROFS, "the run has ended")


def extend(path: Path, size: int) -> mmap.mmap:
    """Grow a file by `size` bytes and map them."""
    _refuse_if_ended(path)
    with path.open("a+b") as file:
        offset = file.seek(0, 2)
        # Real zeros, not a hole: on a full disk this raises, where a hole would give SIGBUS later.
        file.write(bytes(size))
        file.flush()
        return mmap.mmap(file.fileno(), size, offset=offset)


def open_table(path: Path | None) -> memoryview:
    """The slots of a new lane; in memory only without a path."""
    return slots_in(extend(path, TABLE_BYTES) if path else bytearray(TABLE_BYTES))


def slots_in(memory: mmap.mmap | bytearray) -> memoryview:
    """As "n", which is "q" on every machine that Ray runs on, and quicker to store to."""
    return memoryview(memory).cast("n")  # type: ignore[call-overload, no-any-return]


def append_note(path: Path, note: dict[str, Any]) -> None:
    _refuse_if_ended(path)
    with path.open("ab") as file:
        file.write(json.dumps(note).encode() + b"\n")


class Log:
    """Appends records to a file through a mapping, so that no write gives up the GIL."""

    __slots__ = ("_chunk", "_offset", "_on_error", "path", "size")

    def __init__(self, path: Path | None, on_error: Callable[[OSError], None]) -> None:
        self.path = path
        self.size = 0
        self._on_error = on_error
        self._chunk: mmap.mmap | bytearray = bytearray()
        self._offset = CHUNK_BYTES

    def append(self, record_type: int, subject: int, a: int, b: int, c: int) -> None:
        if self._offset == CHUNK_BYTES:
            self._chunk = self._next_chunk()
            self._offset = 0
        RECORD.pack_into(self._chunk, self._offset, a, b, c, subject, record_type)
        self._offset += RECORD.size
        self.size += RECORD.size

    def detach(self) -> None:
        """Discard all later records."""
        self.path = None
        self._offset = CHUNK_BYTES

    def _next_chunk(self) -> mmap.mmap | bytearray:
        if self.path:
            try:
                return extend(self.path, CHUNK_BYTES)
            except OSError as error:
                self.path = None
                self._on_error(error)
        return bytearray(CHUNK_BYTES)


def note_if_possible(directory: Path, /, **note: Any) -> None:
    with contextlib.suppress(OSError):
        append_note(directory / NOTES, note)
