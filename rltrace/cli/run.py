"""`rltrace run`"""

import contextlib
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rltrace.cli.arguments import (
    PASS_THROUGH,
    Count,
    all_frames_option,
    claim_directory,
    output_option,
    parse_settings,
    split_program,
)

if TYPE_CHECKING:
    from rltrace.capture.launcher import Program
    from rltrace.probe.job import Job

OWN_OPTIONS = ("--iterations", "--set", "--stacks", "--calls", "--torch", "--tensorboard")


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
@click.option("--stacks", is_flag=True, help="Also sample stacks, to find your slowest lines.")
@click.option("--calls", metavar="PHASE", help="Also trace every call in a few spans of PHASE.")
@click.option(
    "--torch", is_flag=True, help="Also record torch operators and CUDA kernels, briefly."
)
@click.option("--tensorboard", is_flag=True, help="Also write each iteration's budget as scalars.")
@all_frames_option
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS]...")
def run(
    output: Path | None,
    iterations: int | None,
    assignments: tuple[str, ...],
    stacks: bool,
    calls: str | None,
    torch: bool,
    tensorboard: bool,
    all_frames: bool,
    words: tuple[str, ...],
) -> None:
    """Record a training script, then print the report.

    \b
    rltrace run train.py --lr 0.001
    rltrace run --iterations 5 -o before -m project.train
    rltrace run --iterations 5 -o after --set num_env_runners=8 -m project.train
    """
    from rltrace import phases, records
    from rltrace.capture import launcher, signals
    from rltrace.probe.job import Job

    settings, program = parse_settings(assignments), launcher.Program(*split_program(words))
    if calls and calls.lower() in phases.BUILT_IN:
        calls = calls.lower()
    directory = claim_directory(output, program.name)
    with contextlib.suppress(OSError):
        click.echo(f"rltrace: recording to {directory}", err=True)
    job = Job(
        str(directory.resolve() / records.RAW),
        iterations,
        settings,
        stacks=stacks,
        calls=calls,
        torch=torch,
        tensorboard=tensorboard,
    )

    signals.exit_like(_record(program, job, directory, words, all_frames))


def _record(
    program: "Program", job: "Job", directory: Path, words: tuple[str, ...], all_frames: bool
) -> int:
    from rltrace.capture import launcher

    def watch(script: launcher.Script, _: Path) -> None:
        # Loaded while the script starts, so that the report follows its end at once.
        for module in ("rltrace.cli.results", "rltrace.export.page"):
            importlib.import_module(module)
        from rltrace.cli import watchdog

        watchdog.watch(directory, script, job.tensorboard)

    status = launcher.launch(program, job, watch).status
    from rich.text import Text

    from rltrace.cli import results
    from rltrace.model.run import Command

    results.show_after_run(directory, Command(job.settings, words), all_frames)
    options = (word.partition("=")[0] for word in program.arguments)
    if status > 0 and (own := next((each for each in options if each in OWN_OPTIONS), None)):
        results.tell([Text(f"rltrace: {own} went to the script; rltrace's options go before it")])
    return status
