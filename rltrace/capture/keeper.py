"""Keeps raw/ whole on file systems that cannot be trusted with it."""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import psutil

from rltrace import records
from rltrace.capture import mirror

EVERY_SECONDS = 1
# Writing to a mapped file there can block on the network, or end the process with SIGBUS.
REMOTE_TYPES = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "glusterfs",
    "afs",
    "9p",
    "fuse.",
)


def is_on_network(path: Path) -> bool:
    mounts = [
        each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return bool(nearest and nearest.fstype.lower().startswith(REMOTE_TYPES))


class _Mirrored:
    """The job records on a local disk, and what is new is copied over."""

    def __init__(self, raw: Path) -> None:
        self._copy = raw
        self.raw = Path(tempfile.mkdtemp(prefix="rltrace-"), records.RAW)
        self.raw.mkdir()
        self._source = mirror.Source(self.raw)
        self._unsent: list[mirror.Piece] = []

    def look(self) -> None:
        self._unsent += self._source.news()
        mirror.apply(self._copy, self._unsent)
        self._unsent.clear()
        for file in self.raw.glob("*.json"):
            shutil.copyfile(file, self._copy / "partial")
            (self._copy / "partial").replace(self._copy / file.name)

    def finish(self) -> None:
        try:
            self.look()
        except OSError as error:
            cause = f"cannot write to {self._copy} ({error.strerror})"
            print(f"rltrace: {cause}; the whole run is in {self.raw.parent}", file=sys.stderr)
        else:
            shutil.rmtree(self.raw.parent)


class _Held:
    """The job records in place. Open files outlive their deletion, so they can be put back."""

    def __init__(self, raw: Path) -> None:
        self.raw = raw
        self._files: dict[Path, IO[bytes]] = {}
        self._deleted: list[tuple[Path, IO[bytes]]] = []
        self._most = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else 0

    def look(self) -> None:
        if self._files and not (self.raw / records.MANIFEST).exists():
            self._deleted += self._files.items()
            self._files.clear()
            self._put_back(lambda path: not path.exists())
        for pattern in (records.MANIFEST, "*/*.jsonl", "*/*.bin"):
            room = max(self._most - len(self._files) - len(self._deleted), 0)
            for path in sorted(set(self.raw.glob(pattern)) - self._files.keys())[:room]:
                self._files[path] = path.open("rb")

    def _put_back(self, wanted: Callable[[Path], bool]) -> None:
        for path, file in self._deleted:
            if wanted(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                file.seek(0)
                with path.open("r+b") as restored:
                    shutil.copyfileobj(file, restored)

    def finish(self) -> None:
        self.look()
        # Mappings have gone on writing to the deleted files.
        self._put_back(lambda path: path.suffix == ".bin")
        for _, file in (*self._files.items(), *self._deleted):
            file.close()


@contextlib.contextmanager
def keeping(raw: Path) -> Iterator[Path]:
    """Yields where to record."""
    keeper = _Mirrored(raw) if is_on_network(raw) else _Held(raw)
    stopping = threading.Event()

    def watch() -> None:
        while not stopping.wait(EVERY_SECONDS):
            with contextlib.suppress(OSError):
                keeper.look()

    thread = threading.Thread(target=watch, name="rltrace keeper", daemon=True)
    thread.start()
    try:
        yield keeper.raw
    finally:
        stopping.set()
        thread.join()
        with contextlib.suppress(OSError):
            keeper.finish()
