"""`rltrace optimize`"""

import sys
from pathlib import Path

import click

from rltrace.cli.arguments import PASS_THROUGH, Count, claim_directory, output_option, split_program
from rltrace.errors import UserError

WARNING = """\
This runs {name} several times, for up to {seconds} s in all. Whatever else the script does, such
as writing files or logging to a service, it will do each time. RLlib's checkpoints and Tune's
results go to a scratch folder instead of where the script says."""


@click.command(context_settings=PASS_THROUGH, options_metavar="[OPTIONS]")
@output_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask before running the script.")
@click.option("--seconds", type=Count(), default=240, show_default=True, help="The time budget.")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS]...")
def optimize(output: Path | None, yes: bool, seconds: int, words: tuple[str, ...]) -> None:
    """Try the best predictions in short runs, and print what won.

    Changes only how the work is spread, never what is learned from it.

    \b
    rltrace optimize train.py --lr 0.001
    """
    from rltrace.capture.launcher import Program

    program = Program(*split_program(words))
    if not yes:
        if not sys.stdin.isatty():
            raise UserError(
                "optimize runs the script several times, side effects included; pass --yes to agree"
            )
        click.echo(
            click.wrap_text(WARNING.format(name=program.target[-1], seconds=seconds)), err=True
        )
        click.confirm("Go on?", abort=True, err=True)

    from rltrace.cli import trials

    trials.optimize(program, claim_directory(output, f"optimize-{program.name}"), seconds)
