"""Encodes trace events as gzipped JSON, a batch at a time."""

import gzip
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from rltrace.model.run import Floats

Event = dict[str, Any]
Encoded = bytes  # one event or several, with commas between

EVENTS_PER_WRITE = 20_000


def write_events(events: Iterable[Event | Encoded], file: IO[bytes]) -> None:
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as out:
        out.write(b'{"traceEvents":[')
        for number, batch in enumerate(_batches(events)):
            out.write(b"," if number else b"")
            out.write(batch)
        out.write(b"]}")


def encode_slices(
    templates: Sequence[Event], choices: NDArray[Any], starts: Floats, lengths: Floats
) -> Iterator[Encoded]:
    """Each chosen template with a `ts` and a `dur`. A dictionary for each takes twice as long."""
    openings = np.array([b"}," + _inside([each])[:-1] + b',"ts":' for each in templates], object)
    for begin in range(0, len(choices), EVENTS_PER_WRITE):
        batch = slice(begin, begin + EVENTS_PER_WRITE)
        parts = [b',"dur":'] * (4 * len(choices[batch]))
        parts[0::4] = openings[choices[batch]].tolist()
        parts[1::4] = _inside(starts[batch]).split(b",")
        parts[3::4] = _inside(lengths[batch]).split(b",")
        parts[0] = parts[0].removeprefix(b"},")
        yield b"".join([*parts, b"}"])


def _batches(events: Iterable[Event | Encoded]) -> Iterator[Encoded]:
    for kind, alike in itertools.groupby(events, type):
        if kind is Encoded:
            yield from cast(Iterator[Encoded], alike)
        else:
            while batch := list(itertools.islice(alike, EVENTS_PER_WRITE)):
                yield _inside(batch)


def _inside(items: object) -> bytes:
    """A JSON array without its brackets."""
    return orjson.dumps(items, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
