"""`rltrace ide`"""

from pathlib import Path

import click


@click.command()
@click.argument("editor", type=click.Choice(["vscode", "pycharm"], case_sensitive=False))
def ide(editor: str) -> None:
    """Add "profile the current file" to the project in this directory.

    What is already there, comments included, is kept. Running it again changes nothing.
    """
    from rltrace.cli import editors

    for line in (editors.vscode if editor == "vscode" else editors.pycharm)(Path()):
        click.echo(line)
