"""`rltrace view`"""

import contextlib
import os
import sys
from pathlib import Path

import click

from rltrace.cli.arguments import find_run
from rltrace.errors import UserError


@click.command()
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]"
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def view(run: Path | None, port: int, no_browser: bool) -> None:
    """Open the report page and the Perfetto timeline, served on loopback.

    RUN defaults to the newest. Needs no internet. Ctrl-C ends it.
    """
    import getpass
    import socket
    import webbrowser

    from rltrace.cli import results, server

    built = results.build(find_run(run))
    try:
        viewer = server.Viewer(port, built)
    except OSError as error:
        raise UserError(
            f"cannot serve on port {port} ({error.strerror}); choose another with --port"
        ) from error
    address = f"http://127.0.0.1:{viewer.server_port}/"
    click.echo(f"Report:    {address}\nTimeline:  {address}timeline")
    is_remote = "SSH_CONNECTION" in os.environ
    if is_remote:
        forward = f"{viewer.server_port}:127.0.0.1:{viewer.server_port}"
        login = f"{getpass.getuser()}@{socket.gethostname()}"
        click.echo(f"On your own machine, first run:  ssh -N -L {forward} {login}")
    # Without a display, Python would start a text browser in this terminal. Editors set BROWSER.
    has_display = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if not no_browser and ("BROWSER" in os.environ or (has_display and not is_remote)):
        webbrowser.open(address)
    with viewer, contextlib.suppress(KeyboardInterrupt):
        viewer.serve_forever()
