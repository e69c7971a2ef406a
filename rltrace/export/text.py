"""Lines for a terminal of 80 columns or a log file."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

WIDTH = 80
DIM, BOLD, ALERT = "dim", "bold", "yellow"
GLUE = "\N{NO-BREAK SPACE}"


def printable(line: Text, console: Console) -> Text:
    """Users' names may hold escape codes, or characters that the stream cannot encode."""
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line.plain)
    line.plain = plain.encode(console.encoding, "replace").decode(console.encoding)
    line.rstrip()
    return line


def print_lines(console: Console, lines: Iterable[Text]) -> None:
    for line in lines:
        console.print(printable(line, console), soft_wrap=True)


def paragraph(text: str, style: str = "", indent: int = 0) -> Iterator[Text]:
    """Wrapped, but never inside a path or between a figure and its unit."""
    glued = re.sub(r"(?<=\d) (?=(µs|ms|s|min|h|MB|GB|steps/s)\b)", GLUE, text)
    wrapper = textwrap.TextWrapper(WIDTH, " " * indent, " " * indent)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    for line in wrapper.wrap(glued):
        yield Text(line.replace(GLUE, " "), style)
