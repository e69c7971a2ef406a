"""How long a run's trace and page take to open."""

from common import show, timed

# isort: split
from perfetto_ui import chromium, perfetto_in


def open_in_browser(directory):
    with chromium() as browser, perfetto_in(browser) as ui:
        show(
            "  the trace opens in Perfetto",
            f"{timed(lambda: ui.open(directory / 'trace.json.gz')):.1f} s",
        )
        assert ui.import_errors() == []
        page = browser.new_page()

        def open_page():
            page.goto((directory / "report.html").as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        show("  the page opens", f"{timed(open_page):.1f} s")
