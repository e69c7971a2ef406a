"""What the launcher asks of the probe, in every process of the job."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

VARIABLE = "RLTRACE_JOB"
ADDRESS_FILE = "address"  # It appears in raw/ when the script joins a running cluster.
STEADY_FILE = "steady"  # It appears in raw/ when the warm-up is over.
STOP_FILE = "stop"  # In a trial run, its appearance in raw/ ends training as --iterations does.


@dataclass(frozen=True)
class Job:
    raw: str
    iterations: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    scratch: str | None = None  # where checkpoints go instead, in a trial run
    stacks: bool = False
    calls: str | None = None  # the phase to trace every call in
    torch: bool = False
    tensorboard: bool = False
    token: str = field(default_factory=lambda: os.urandom(8).hex())  # names scratch folders
    launcher: int = field(default_factory=os.getpid)

    current: ClassVar["Job"]

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Job":
        return cls(**json.loads(text))
