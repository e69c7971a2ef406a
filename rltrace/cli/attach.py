"""`rltrace attach`"""

from pathlib import Path

import click

from rltrace.cli.arguments import (
    Amount,
    all_frames_option,
    claim_directory,
    job_option,
    output_option,
)
from rltrace.errors import UserError


@click.command()
@click.argument("wanted", nargs=-1, metavar="[ACTOR]...")
@click.option(
    "--duration",
    type=Amount(0.5, 86400),
    default=10,
    metavar="S",
    show_default=True,
    help="Seconds to sample for.",
)
@click.option("--dump", is_flag=True, help="Print every stack once, instead of sampling.")
@all_frames_option
@job_option
@output_option
def attach(
    wanted: tuple[str, ...],
    duration: float,
    dump: bool,
    all_frames: bool,
    job: int | None,
    output: Path | None,
) -> None:
    """Sample a running job's stacks with py-spy, without stopping it.

    ACTOR is a role, a name or a pid. The default is all of RLlib's.

    \b
    rltrace attach --dump
    rltrace attach learner "env runner 2" --duration 30
    """
    from rltrace import records
    from rltrace.analysis.collapse import Collapser
    from rltrace.capture.landmarks import landmarks
    from rltrace.cli import jobs, results
    from rltrace.export import live

    if "runner" in map(str.lower, wanted):
        raise UserError('put a name with spaces in quotes, as in rltrace attach "env runner 1"')
    pid = job or next((int(word) for word in wanted if word.isdecimal()), None)
    with jobs.Machines() as machines:
        chosen = jobs.choose_job(machines.jobs(), pid)
        actors = jobs.select(jobs.actors_of(chosen)[0], wanted)
        dumps, failures = machines.dumps(actors)
        if not dumps:
            raise UserError(
                failures[0] if failures else "this job has no RLlib actor yet; try again"
            )
        if dump:
            results.print_lines(live.dump(dumps, Collapser(landmarks()), all_frames))
            for failure in failures:
                click.echo(f"rltrace: {failure}", err=True)
            return
        directory = claim_directory(output, f"attach-{Path(chosen.script).stem}")
        with results.progress(f"sampling for {duration:g} s; Ctrl-C ends it early"):
            machines.record(directory.resolve() / records.RAW, chosen.script, actors, duration)
    results.show(directory, all_frames=all_frames)
