"""What the launcher asks of the probe, in every process of the job."""

import json
from dataclasses import asdict, dataclass
from typing import ClassVar

VARIABLE = "RLTRACE_JOB"


@dataclass(frozen=True)
class Job:
    raw: str
    iterations: int | None = None

    current: ClassVar["Job"]

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Job":
        return cls(**json.loads(text))
