"""GPU counters. One that cannot be read is left out, with the reason."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter_ns as clock
from typing import Any

import pynvml

from rltrace import records

READINGS: dict[str, Callable[[Any], int]] = {
    records.GPU_MEMORY: lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
    records.GPU_POWER: lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu),
    records.GPU_CLOCK: lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
    records.GPU_THROTTLE: lambda gpu: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
}
# Their absence is worth a line in the report. Many healthy cards lack the others.
EXPECTED = (records.GPU_UTILISATION, records.GPU_MEMORY)
SHORTEST_SAMPLE_GAP = 10_000  # microseconds

Reading = tuple[str, str | int, int, int]  # counter, whose it is, value, time


class Gpus:
    def __init__(self, note: Callable[..., None]) -> None:
        self._note = note
        self._handles: dict[int, Any] = {}
        self._last_sample: dict[int, int] = {}
        self._told: set[str] = set()
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError_LibraryNotFound:
            note(no_gpu="no NVIDIA driver found")
        except pynvml.NVMLError as error:
            note(no_gpu=f'NVML says "{error}"')
        else:
            if not count:
                note(no_gpu="NVML finds no device")
            for index in range(count):
                self._open(index)

    def _open(self, index: int) -> None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            facts = {"name": "unnamed", "uuid": pynvml.nvmlDeviceGetUUID(handle)}
            with contextlib.suppress(UnicodeDecodeError):  # Some drivers on WSL give garbage.
                facts["name"] = pynvml.nvmlDeviceGetName(handle)
        except pynvml.NVMLError as error:
            self._problem(f'GPU {index} cannot be read: NVML says "{error}"')
        else:
            self._note(gpu=index, **facts)
            self._handles[index], self._last_sample[index] = handle, time.time_ns() // 1000

    def _problem(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._note(problem=text)

    @contextlib.contextmanager
    def _reading(self, index: int, counter: str) -> Iterator[None]:
        try:
            yield
        except pynvml.NVMLError_GpuIsLost:
            self._handles.pop(index, None)
            self._problem(f"GPU {index} was lost during the run; it is unknown from then on")
        except pynvml.NVMLError as error:
            if counter in EXPECTED:
                self._problem(
                    f'GPU {index} {counter.removeprefix("GPU ")} is unknown: NVML says "{error}"'
                )

    def read(self, traced: Mapping[int, str], interval: float) -> Iterator[Reading]:
        """`traced` names the job's processes, by pid; `interval` is the time between calls."""
        ours: Counter[str] = Counter()
        for index, handle in list(self._handles.items()):
            with self._reading(index, records.GPU_UTILISATION):
                yield from self._utilisation(index, handle, interval)
            for counter, reading in READINGS.items():
                with self._reading(index, counter):
                    yield counter, index, reading(handle), clock()
            with self._reading(index, records.GPU_FOREIGN_MEMORY):
                used = self._memory_by_pid(handle)
                ours.update({traced[pid]: size for pid, size in used.items() if pid in traced})
                # In a container NVML may give the host's pids, and then none can be told from ours.
                if used.keys() & traced.keys():
                    foreign = sum(size for pid, size in used.items() if pid not in traced)
                    yield records.GPU_FOREIGN_MEMORY, index, foreign, clock()
        yield from (
            (records.PROCESS_GPU_MEMORY, name, size, clock()) for name, size in ours.items()
        )

    def _utilisation(self, index: int, handle: Any, interval: float) -> Iterator[Reading]:
        """The driver's own timestamped samples, which are finer than its running figure."""
        # The wall clock may have been set back.
        since = self._last_sample[index] = min(self._last_sample[index], time.time_ns() // 1000)
        try:
            _, samples = pynvml.nvmlDeviceGetSamples(
                handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES, since
            )
        except pynvml.NVMLError_NotFound:  # No sample since the last call.
            return
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
            yield (
                records.GPU_UTILISATION,
                index,
                pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
                clock(),
            )
            return
        # They are stamped with the wall clock, in microseconds. As a run grows, fewer are kept.
        to_ours, gap = clock() - time.time_ns(), max(SHORTEST_SAMPLE_GAP, interval * 1e6 / 20)
        for sample in sorted(samples, key=lambda each: each.timeStamp):
            if sample.timeStamp >= self._last_sample[index] + gap:
                self._last_sample[index] = sample.timeStamp
                yield (
                    records.GPU_UTILISATION,
                    index,
                    sample.sampleValue.uiVal,
                    1000 * sample.timeStamp + to_ours,
                )

    @staticmethod
    def _memory_by_pid(handle: Any) -> dict[int, int]:
        """Without those whose use the driver does not know."""
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        return {
            each.pid: each.usedGpuMemory for each in processes if each.usedGpuMemory is not None
        }

    def memory_by_pid(self) -> dict[int, int]:
        used: Counter[int] = Counter()
        for index, handle in list(self._handles.items()):
            with self._reading(index, records.PROCESS_GPU_MEMORY):
                used.update(self._memory_by_pid(handle))
        return dict(used)
