"""`rltrace top`"""

import click

from rltrace.cli.arguments import job_option, json_option


@click.command()
@job_option
@json_option
def top(job: int | None, as_json: bool) -> None:
    """Show a running job's actors, and what each is doing.

    Without a terminal, or with --json, prints one snapshot. Ctrl-C ends it.
    """
    from rltrace.cli import jobs, table

    with jobs.Machines() as machines:
        table.show(machines, jobs.choose_job(machines.jobs(), job, ask=not as_json), as_json)
