"""`rltrace.record` and `rltrace.load`."""

import contextlib
import html
import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltrace.analysis.prediction.layout import NotModelled
from rltrace.analysis.prediction.model import Model, Prediction
from rltrace.analysis.summary import Summary
from rltrace.capture import inprocess
from rltrace.cli import results
from rltrace.cli.arguments import claim_directory, find_run
from rltrace.errors import UserError
from rltrace.export.outputs import Analysed
from rltrace.export.page import as_page

if TYPE_CHECKING:
    from pandas import DataFrame


def _frame(rows: Any) -> "DataFrame":
    import pandas

    return pandas.DataFrame(rows)


class Results:
    """A recorded run. As the last value of a notebook's cell, it shows as the report page."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def _analysed(self) -> Analysed:
        return results.build(self.directory)

    @property
    def summary(self) -> Summary:
        """summary.json, as dataclasses."""
        return self._analysed.summary

    @property
    def iterations(self) -> "DataFrame":
        """A row for each iteration, with a column of seconds for each phase of its budget."""
        rows = [
            {"training": training.label, "iteration": number, "start": each.start,
             "seconds": each.seconds, "warmup": each.warmup, "env_steps": each.env_steps}
            for training in self.summary.trainings
            for number, each in enumerate(training.iterations, 1)
        ]  # fmt: skip
        budgets = [
            each.budget for training in self.summary.trainings for each in training.iterations
        ]
        phases = _frame(budgets).fillna(0.0)
        # A span of the user's may have a column's name.
        return _frame(rows).join(
            phases.rename(columns=lambda p: f"{p} (span)" if p in rows[0] else p)
        )

    @property
    def phases(self) -> "DataFrame":
        """A row for each phase of each process, with its exact totals."""
        return _frame([
            {"process": process.name, "role": process.role, "phase": phase, **asdict(totals)}
            for process in self.summary.processes
            for phase, totals in process.phases.items()
        ])  # fmt: skip

    @property
    def findings(self) -> "DataFrame":
        return _frame([asdict(finding) for finding in self.summary.findings])

    @property
    def spans(self) -> "DataFrame":
        """A row for each span that was kept. Short ones mostly are not, so do not sum these."""
        return _frame([
            {"process": process.name, "thread": lane.thread, "phase": lane.sites[node].phase,
             "detail": lane.sites[node].detail, "start": start, "seconds": end - start,
             "unfinished": unfinished}
            for process in self._analysed.run.processes
            for lane in process.lanes
            for node, start, end, _, _, unfinished in lane.spans.tolist()
        ])  # fmt: skip

    def predict(self, settings: dict[str, Any], training: str | None = None) -> Prediction:
        """As `rltrace predict`: `results.predict({"num_env_runners": 8, "env.step": "2x"})`."""
        try:
            return Model(*results.one_training(self.directory, training)).predict(settings)
        except NotModelled as error:
            raise UserError(str(error)) from None

    def __repr__(self) -> str:
        return f"rltrace.load({str(self.directory)!r})"

    def _repr_html_(self) -> str:
        page = html.escape(as_page(*self._analysed))
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="{style}"></iframe>'


def load(path: str | os.PathLike[str] | None = None) -> Results:
    """The run in a directory; the newest by default."""
    loaded = Results(find_run(None if path is None else Path(path)).resolve())
    _ = loaded.summary  # Fail here, not at the first use.
    return loaded


@contextlib.contextmanager
def record(output: str | os.PathLike[str] | None = None) -> Iterator[Results]:
    """Record the block, then print the report. Start Ray inside it, so that actors are reached.

    with rltrace.record() as results:
        config.build_algo().train()
    results.iterations
    """
    if outer := inprocess.current_run():  # Under `rltrace run`, or in another such block.
        yield Results(outer)
        return
    directory = claim_directory(None if output is None else Path(output), inprocess.program_name())
    absolute = directory.resolve()
    try:
        with inprocess.recording(absolute):
            yield Results(absolute)
    finally:
        results.show_after_run(absolute)
