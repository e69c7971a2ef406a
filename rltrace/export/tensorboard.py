"""Each iteration's budget as TensorBoard scalars, beside the curves that RLlib writes."""

from pathlib import Path
from typing import Any

import numpy as np

from rltrace.analysis import paths
from rltrace.analysis.budget import budget_of
from rltrace.analysis.prediction.layout import is_old_stack
from rltrace.model.run import Run, Training

FOLDER = "tensorboard"


class Board:
    """Call `update` as the run grows; each iteration is written once."""

    def __init__(self) -> None:
        self._writers: dict[Path, Any] = {}
        self._written: dict[tuple[int, int], int] = {}

    @property
    def folders(self) -> list[Path]:
        return list(self._writers)

    def update(self, run: Run) -> None:
        for number, training in enumerate(run.trainings, 1):
            key = training.process.pid, training.number
            done, count = self._written.get(key, 0), len(training.iterations)
            if done < count:
                # Tune writes a trial's curves to its results folder; a plain script writes none.
                own = run.directory / FOLDER / f"{number}-{training.algorithm}"
                self._write(Path(training.results_folder or own), run, training, done)
                self._written[key] = count

    def _write(self, folder: Path, run: Run, training: Training, first: int) -> None:
        from tensorboardX import SummaryWriter  # It takes a while to load.

        if folder not in self._writers:
            self._writers[folder] = SummaryWriter(str(folder), filename_suffix=".rltrace")
        writer, budget, seconds = (
            self._writers[folder],
            budget_of(run, training),
            training.iterations.seconds,
        )
        scalars = {
            f"seconds/{phase}": part for phase, part in budget.grouped(paths.phase_of).items()
        }
        scalars |= {"iteration_seconds": seconds, "steps_per_second": budget.useful_steps / seconds}
        # The x axis of RLlib's own curves.
        progress = training.env_steps if is_old_stack(training) else np.ones(len(seconds))
        steps = training.resumed_at + np.cumsum(progress)
        for name, values in scalars.items():
            for value, step in zip(values[first:], steps[first:], strict=True):
                writer.add_scalar(f"rltrace/{name}", value, int(step))
        writer.flush()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
