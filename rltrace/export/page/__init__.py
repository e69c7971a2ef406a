"""report.html: one file, with its chart library inside, that works offline."""

import importlib.util
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from rltrace.analysis import paths, words
from rltrace.analysis.budget import Budget
from rltrace.analysis.summary import Summary
from rltrace.export import wording
from rltrace.export.page import charts
from rltrace.model.run import Run

MAX_TRAININGS = 24  # with charts; all are in the table at the top


def _chart_library() -> Markup:
    """Read from plotly's package without importing it, which is slow."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    return Markup((Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8"))


def _editor_link(file: str, line: int, editor: str) -> str:
    if editor == "pycharm":
        return f"pycharm://open?file={quote(file)}&line={line:d}"
    return f"vscode://file/{quote(file.lstrip('/'), safe='/:')}:{line:d}"


def as_page(run: Run, budgets: list[Budget], summary: Summary, timeline: str | None = None) -> str:
    """`timeline` is the address of Perfetto, when the page is served beside it."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for each in (
        words.duration,
        words.number,
        words.percent,
        words.size,
        words.factor,
        words.counted,
    ):
        environment.filters[each.__name__] = each
    environment.globals.update(
        editor_link=_editor_link,
        colour=charts.colour,
        paths=paths,
        wording=wording,
    )
    return environment.get_template("template.html").render(
        summary=summary,
        command=" ".join(run.command.words),
        timeline=timeline,
        charts=charts.all_charts(run, budgets[:MAX_TRAININGS], summary),
        chart_library=_chart_library(),
    )
