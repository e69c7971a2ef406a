"""`rltrace.record` and `rltrace.load`."""

import contextlib
import html
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltrace.analysis.findings.evidence import Finding
from rltrace.analysis.prediction.layout import NotModelled
from rltrace.analysis.prediction.model import Model, Prediction
from rltrace.analysis.summary import Summary
from rltrace.analysis.totals import Totals
from rltrace.capture import inprocess
from rltrace.cli import results
from rltrace.cli.arguments import claim_directory, find_run
from rltrace.errors import UserError
from rltrace.export.outputs import Analysed
from rltrace.export.page import as_page

if TYPE_CHECKING:
    from pandas import DataFrame


def _frame(rows: Iterable[Any], *columns: str) -> "DataFrame":
    import pandas

    return pandas.DataFrame(list(rows), columns=columns or None)


def _names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind)]


class Results:
    """A recorded run. As the last value of a notebook's cell, it shows as the report page."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._kept: Analysed | None = None

    @property
    def _analysed(self) -> Analysed:
        if not self._kept or self._kept.run.live:
            self._kept = results.build(self.directory)
        return self._kept

    @property
    def summary(self) -> Summary:
        """summary.json, as dataclasses."""
        return self._analysed.summary

    @property
    def iterations(self) -> "DataFrame":
        """A row for each iteration, with a column of seconds for each phase of its budget."""
        trainings = self.summary.trainings
        rows = (
            (training.label, number, each.start, each.seconds, each.warmup, each.env_steps)
            for training in trainings
            for number, each in enumerate(training.iterations, 1)
        )
        frame = _frame(rows, "training", "iteration", "start", "seconds", "warmup", "env_steps")
        phases = _frame(each.budget for t in trainings for each in t.iterations).fillna(0.0)
        # A span of the user's may have a column's name.
        return frame.join(phases.rename(columns={name: f"{name} (span)" for name in frame}))

    @property
    def phases(self) -> "DataFrame":
        """A row for each phase of each process, with its exact totals."""
        rows = (
            (process.name, process.role, phase, *astuple(totals))
            for process in self.summary.processes
            for phase, totals in process.phases.items()
        )
        return _frame(rows, "process", "role", "phase", *_names(Totals))

    @property
    def findings(self) -> "DataFrame":
        return _frame(map(asdict, self.summary.findings), *_names(Finding))

    @property
    def spans(self) -> "DataFrame":
        """A row for each span that was kept. Short ones mostly are not, so do not sum these."""
        rows = (
            (process.name, lane.thread, *lane.sites[node][:2], start, end - start, unfinished)
            for process in self._analysed.run.processes
            for lane in process.lanes
            for node, start, end, _, _, unfinished in lane.spans.tolist()
        )
        columns = "process", "thread", "phase", "detail", "start", "seconds", "unfinished"
        return _frame(rows, *columns)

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
    directory = claim_directory(None if output is None else Path(output), inprocess.program().stem)
    absolute = directory.resolve()
    try:
        with inprocess.recording(absolute):
            yield Results(absolute)
    finally:
        results.show_after_run(absolute)
