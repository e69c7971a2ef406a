"""From a run directory to its files and its printed report."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import Console

from rltrace.analysis.budget import budget_of
from rltrace.analysis.summary import Summary, summarise
from rltrace.export import outputs, terminal
from rltrace.model.read import read_run

QUIET_SECONDS = 1


@contextlib.contextmanager
def progress(doing: str) -> Iterator[None]:
    """A spinner on a terminal; elsewhere one line, and only if the step is slow."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status(doing):
            yield
        return
    notice = threading.Timer(QUIET_SECONDS, click.echo, [f"rltrace: {doing}"], {"err": True})
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


def build(directory: Path) -> Summary:
    """Analyse the run, and write whichever of its files are missing or out of date."""
    with progress("reading the records"):
        run = read_run(directory)
        budgets = [budget_of(run, training) for training in run.trainings]
        summary = summarise(run, budgets)
    if not outputs.are_current(run):
        try:
            with progress("writing the timeline"):
                outputs.write_all(run, budgets, summary)
        except OSError as error:
            summary.notes.append(
                f"the timeline could not be written ({error.strerror}); "
                "copy the run to a writable place and report it there"
            )
    return summary


def show(directory: Path, after_run: bool = False) -> None:
    summary = build(directory)
    console = Console(stderr=after_run)  # During a run, stdout is the script's.
    if after_run:
        console.print()
    terminal.print_lines(console, terminal.report(summary, str(directory)))


def print_json(content: object) -> None:
    click.echo(outputs.as_json(content), nl=False)
