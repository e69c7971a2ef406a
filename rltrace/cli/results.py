"""From a run directory to its files and its printed report."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from rltrace.analysis.budget import Budget, budget_of
from rltrace.analysis.summary import summarise
from rltrace.errors import UserError
from rltrace.export import outputs, terminal, text
from rltrace.export.outputs import Analysed
from rltrace.model.read import read_run
from rltrace.model.run import Command, Run

QUIET_SECONDS = 1
MAX_NAMES = 5


@contextlib.contextmanager
def progress(doing: str) -> Iterator[None]:
    """A spinner on a terminal; elsewhere one line, and only if the step is slow."""
    console = Console(stderr=True, force_jupyter=False)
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


def build(directory: Path, all_frames: bool = False) -> Analysed:
    """Analyse the run, and write whichever of its files are missing or out of date."""
    with progress("reading the records"):
        run = read_run(directory)
        budgets = [budget_of(run, training) for training in run.trainings]
        analysed = Analysed(run, budgets, summarise(run, budgets))
    if all_frames or not outputs.are_current(run):
        try:
            with progress("writing the timeline"):
                outputs.write_all(analysed, all_frames)
        except OSError as error:
            analysed.summary.notes.append(
                f"the timeline could not be written ({error.strerror}); "
                "copy the run to a writable place and report it there"
            )
    return analysed


def show(directory: Path, all_frames: bool = False) -> None:
    print_lines(_report(directory, None, all_frames))


def show_after_run(
    directory: Path, command: Command | None = None, all_frames: bool = False
) -> None:
    """To stderr, as stdout is the script's; and without raising, as the outcome is the script's."""
    try:
        lines = [Text(), *_report(directory, command, all_frames)]
    except UserError as error:
        lines = [Text(f"rltrace: {error}")]
    except Exception as error:
        lines = [Text(f"rltrace: the report failed with {error!r}; the record is in {directory}")]
    tell(lines)


def tell(lines: Iterable[Text]) -> None:
    """Beside a script, whose outcome a closed stderr must not change."""
    with contextlib.suppress(OSError, SystemExit):  # rich exits on a closed pipe.
        text.print_lines(Console(stderr=True, force_jupyter=False), lines)


def _report(directory: Path, command: Command | None, all_frames: bool) -> Iterator[Text]:
    run, _, summary = build(directory, all_frames)
    if run.refusal:
        raise UserError(run.refusal if command else _never_trained(run))
    return terminal.report(summary, str(directory), command or run.command)


def _never_trained(run: Run) -> str:
    if run.refusal:
        return f"{run.directory} was refused before it trained ({run.refusal}); name another run"
    if run.attached:
        return f"{run.directory} holds only sampled stacks; record iterations with `rltrace run`"
    if run.exit_code:
        return f"{run.directory} failed before an iteration finished; name another run"
    return f"{run.directory} holds no finished iteration; record a longer run"


def one_training(directory: Path, label: str | None) -> tuple[Run, Budget]:
    run = read_run(directory)
    trained = {t.label: t for t in run.trainings if len(t.iterations)}
    if not trained:
        raise UserError(_never_trained(run))
    matches = [name for name in trained if (label or "").lower() in name.lower()]
    if label in trained or len(matches) == 1:
        return run, budget_of(run, trained[label if label in trained else matches[0]])
    names = ", ".join(list(trained)[:MAX_NAMES]) + ", ..." * (len(trained) > MAX_NAMES)
    raise UserError(f"{directory} holds {names}; choose one with --training")


def print_lines(lines: Iterator[Text]) -> None:
    text.print_lines(Console(), lines)


def print_json(content: object) -> None:
    click.echo(outputs.as_json(content), nl=False)
