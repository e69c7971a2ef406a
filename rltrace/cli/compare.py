"""`rltrace compare`"""

import sys
from pathlib import Path

import click

from rltrace.cli.arguments import Percentage, find_run, json_option, training_option
from rltrace.errors import UserError


@click.command()
@click.argument("before", type=click.Path(path_type=Path))
@click.argument("after", type=click.Path(path_type=Path))
@click.option(
    "--fail-if-slower", "tolerance", type=Percentage(0, 100), metavar="PERCENT",
    help="Exit with 1 if throughput fell beyond noise, and by more than this.",
)  # fmt: skip
@training_option
@json_option
def compare(
    before: Path, after: Path, tolerance: float | None, training: str | None, as_json: bool
) -> None:
    """Show what changed between two runs, and whether it is beyond noise.

    \b
    rltrace compare before after
    rltrace compare --fail-if-slower 10 main branch
    """
    from rltrace.analysis import comparison
    from rltrace.cli import results
    from rltrace.export import verdicts

    trained = [results.one_training(find_run(each), training) for each in (before, after)]
    for directory, (_, budget) in zip((before, after), trained, strict=True):
        if not budget.steps_per_second:
            raise UserError(f"{directory} learned from no env steps; `rltrace report` may say why")
    found = comparison.compare(*trained)
    if as_json:
        results.print_json(found)
    else:
        results.print_lines(verdicts.comparison(found))
    if tolerance is not None and found.low is None:
        raise UserError(
            "too few iterations to judge a regression; record three or more in each run"
        )
    if tolerance is not None and found.significant and found.speedup < 1 - tolerance / 100:
        sys.exit(1)
