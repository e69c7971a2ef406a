"""Times a model's layers at several batch sizes, which tells its cost per call from that per row.

Only torch's own functions run, on zeros and without gradients: none of the user's code, no random
numbers, and nothing is written to.
"""

import functools
import os
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

ROWS = (1, 4, 16, 64, 256, 1024)
REPEATS = 3
SECONDS_PER_SIZE = 0.01  # A size that takes longer is the last.

_LOADED_IN = os.getpid()


def seconds_by_rows(
    models: list[Any], observation_shape: tuple[int, ...]
) -> list[tuple[int, float]]:
    import torch

    # OpenMP's workers do not survive a fork, and a large batch would wait for them for ever.
    if os.getpid() != _LOADED_IN and torch.get_num_threads() > 1:
        return []
    timings = []
    with torch.no_grad():
        for rows in ROWS:
            steps = [step for model in models for step in _steps(model, rows, observation_shape)]
            seconds = min(_time(steps) for _ in range(REPEATS)) / len(models)
            timings.append((rows, seconds))
            if seconds > SECONDS_PER_SIZE and len(timings) > 1:
                break
    return timings


def _time(steps: list[Callable[[], object]]) -> float:
    start = perf_counter()
    for step in steps:
        step()
    return perf_counter() - start


def _steps(model: Any, rows: int, shape: tuple[int, ...]) -> Iterator[Callable[[], object]]:
    import torch
    from torch import nn

    # Convolutions are taken to form chains that start at the observation, channels last.
    observed = torch.zeros(rows, shape[2], *shape[:2]) if len(shape) == 3 else None
    image = observed
    for layer in model.modules():
        if type(layer) is nn.Conv2d and image is not None and observed is not None:
            image = image if image.shape[1] == layer.in_channels else observed
        if (
            type(layer) in (nn.Conv2d, nn.ZeroPad2d, nn.MaxPool2d, nn.AvgPool2d)
            and image is not None
        ):
            try:
                output = layer.forward(image)
            except RuntimeError:  # Not such a chain.
                continue
            yield functools.partial(layer.forward, image)
            image = output
        elif isinstance(layer, nn.Linear | nn.RNNBase | nn.RNNCellBase | nn.MultiheadAttention):
            for weight in layer.parameters(recurse=False):
                if weight.ndim == 2:
                    inputs = weight.new_zeros(rows, weight.shape[1])
                    yield functools.partial(nn.functional.linear, inputs, weight)
