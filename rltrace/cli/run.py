"""`rltrace run`"""

import shlex
from pathlib import Path

import click

from rltrace.cli.arguments import (
    PASS_THROUGH,
    Count,
    claim_directory,
    output_option,
    parse_settings,
    split_program,
)
from rltrace.errors import UserError


@click.command(context_settings=PASS_THROUGH, options_metavar="[OPTIONS]")
@output_option
@click.option("--iterations", type=Count(), help="Stop each training after N iterations.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override an AlgorithmConfig setting. Repeatable.",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS]...")
def run(
    output: Path | None,
    iterations: int | None,
    assignments: tuple[str, ...],
    words: tuple[str, ...],
) -> None:
    """Record a training script, then print the report.

    \b
    rltrace run train.py --lr 0.001
    rltrace run --iterations 5 -o before -m project.train
    rltrace run --iterations 5 -o after --set num_env_runners=8 -m project.train
    """
    from rltrace import records
    from rltrace.capture import launcher, signals
    from rltrace.probe.job import Job

    program, settings = launcher.Program(*split_program(words)), parse_settings(assignments)
    directory = claim_directory(output, program.name)
    click.echo(f"rltrace: recording to {directory}", err=True)
    job = Job(str(directory.resolve() / records.RAW), iterations, settings)

    def watch(script: launcher.Script) -> None:
        # Loaded while the script starts, so that the report follows its end at once.
        from rltrace.cli import results

        results.warn_if_stuck(directory, script)

    status = launcher.launch(program, job, watch).status
    try:
        from rltrace.cli import results

        results.show(directory, command=shlex.join(words))
    except (UserError, OSError) as error:
        click.echo(f"rltrace: {error}", err=True)
    signals.exit_like(status)
