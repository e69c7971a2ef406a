"""`rltrace report`"""

from pathlib import Path

import click

from rltrace.cli.arguments import all_frames_option, find_run, json_option


@click.command()
@click.argument("run", required=False, type=click.Path(path_type=Path))
@all_frames_option
@json_option
def report(run: Path | None, all_frames: bool, as_json: bool) -> None:
    """Print the report of a finished, killed or live run.

    RUN defaults to the newest. A missing trace or summary is rebuilt from raw/.
    """
    from rltrace.cli import results

    if as_json:
        results.print_json(results.build(find_run(run), all_frames).summary)
    else:
        results.show(find_run(run), all_frames=all_frames)
