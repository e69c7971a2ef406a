"""GPU counters. One that cannot be read is left out, with the reason."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from rltrace import records

READINGS: dict[str, Callable[[Any], int]] = {
    records.GPU_UTILISATION: lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    records.GPU_MEMORY: lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
    records.GPU_POWER: lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu),
}


class Gpus:
    def __init__(self, note: Callable[..., None]) -> None:
        self._note = note
        self._handles: dict[int, Any] = {}
        self._unreadable: set[tuple[int, str]] = set()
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
            self._note(gpu=index, name=pynvml.nvmlDeviceGetName(handle))
        except pynvml.NVMLError as error:
            self._note(problem=f'GPU {index} cannot be read: NVML says "{error}"')
        else:
            self._handles[index] = handle

    def read(self) -> Iterator[tuple[str, int, int]]:
        """Each counter's name, GPU and value."""
        for index, handle in self._handles.items():
            for name, reading in READINGS.items():
                try:
                    yield name, index, reading(handle)
                except pynvml.NVMLError as error:
                    if (index, name) not in self._unreadable:
                        self._unreadable.add((index, name))
                        what = name.removeprefix("GPU ")
                        self._note(problem=f'GPU {index} {what} is unknown: NVML says "{error}"')

    def memory_by_pid(self) -> dict[int, int]:
        used: Counter[int] = Counter()
        for handle in self._handles.values():
            with contextlib.suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    used[process.pid] += process.usedGpuMemory or 0
        return {pid: size for pid, size in used.items() if size}
