"""`rltrace run`"""

import importlib
from pathlib import Path

import click

from rltrace.cli.arguments import PASS_THROUGH, RUNS, Count, output_option, split_program
from rltrace.errors import UserError


@click.command(context_settings=PASS_THROUGH, options_metavar="[OPTIONS]")
@output_option
@click.option("--iterations", type=Count(), help="Stop each training after N iterations.")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS]...")
def run(output: Path | None, iterations: int | None, words: tuple[str, ...]) -> None:
    """Record a training script, then print the report.

    \b
    rltrace run train.py --lr 0.001
    rltrace run --iterations 5 -o before -m project.train
    """
    from rltrace import records
    from rltrace.capture import launcher, rundir, signals
    from rltrace.probe.job import Job

    program = launcher.Program(*split_program(words))
    if output:
        directory = rundir.create(output.expanduser())
    else:
        directory = rundir.create_under(RUNS, program.name)
    click.echo(f"rltrace: recording to {_shown(directory)}", err=True)
    job = Job(str(directory / records.RAW), iterations)
    # Loaded while the script starts, so that the report follows its end at once.
    status = launcher.launch(program, job, lambda: importlib.import_module("rltrace.cli.results"))
    try:
        from rltrace.cli import results

        results.show(_shown(directory), after_run=True)
    except (UserError, OSError) as error:
        click.echo(f"rltrace: {error}", err=True)
    signals.exit_like(status)


def _shown(directory: Path) -> Path:
    here = Path.cwd()
    return directory.relative_to(here) if directory.is_relative_to(here) else directory
