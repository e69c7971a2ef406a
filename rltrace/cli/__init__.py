"""Arguments in, exit codes out. Commands import their work lazily, so that --help is instant."""

import sys

import click

from rltrace.cli.attach import attach
from rltrace.cli.compare import compare
from rltrace.cli.ide import ide
from rltrace.cli.optimize import optimize
from rltrace.cli.predict import predict
from rltrace.cli.report import report
from rltrace.cli.run import run
from rltrace.cli.top import top
from rltrace.cli.view import view
from rltrace.errors import UserError

USAGE_ERROR = 2
INTERRUPTED = 130


@click.group(
    commands=[run, report, view, predict, compare, optimize, top, attach, ide],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rltrace", prog_name="rltrace")
def commands() -> None:
    """Find out where RLlib training spends its time.

    Start with: rltrace run --iterations 5 train.py
    """


def main() -> None:
    try:
        sys.exit(commands.main(sys.argv[1:] or ["--help"], "rltrace", standalone_mode=False))
    except UserError as error:
        _fail(str(error))
    except click.UsageError as error:
        if sys.argv[1].endswith(".py"):
            _fail(f"name a command first, as in `rltrace run {sys.argv[1]}`")
        command = error.ctx.command_path if error.ctx else "rltrace"
        message = error.format_message().rstrip(".")
        _fail(f"{message}{' See' if message.endswith('?') else '; see'} `{command} --help`")
    except click.Abort:
        sys.exit(INTERRUPTED)


def _fail(message: str) -> None:
    click.echo(f"rltrace: {' '.join(message.splitlines())}", err=True)
    sys.exit(USAGE_ERROR)
