"""report.html, `rltrace view` and the profiles, in real Chromium with no way out."""

import contextlib
import http.client
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import RLTRACE, record
from perfetto_ui import RUN_QUERY, serving
from synthetic import run_directory, take_turns

import rltrace
from rltrace.analysis.words import duration, number

pytestmark = pytest.mark.slow

SPEEDSCOPE = Path(sys.prefix, "node_modules", "speedscope", "dist", "release")
HOSTILE = '</script><b>é"'


@pytest.fixture
def watched(browser):
    """Opens an address, and fails the test on a console error or a request to anywhere else."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 900}), []

    def visit(address):
        allowed = address if address.startswith("file:") else address[: address.index("/", 8) + 1]
        context.unroute_all()
        context.route(
            lambda url: not url.startswith(allowed),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("websocket", lambda socket: faults.append(socket.url))
        page.goto(address)
        return page

    yield visit
    context.close()
    assert faults == []


def drawn(page):
    """The ids of the charts, once all are drawn."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.wait_for_function(
        "[...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))"
    )
    return set(page.eval_on_selector_all(".chart", "charts => charts.map(chart => chart.id)"))


def open_report(watched, directory):
    results = rltrace.load(directory)
    return results, watched((results.directory / "report.html").as_uri())


@pytest.mark.parametrize(
    ("name", "charts"),
    [
        ("slow-env", {"flame", "num_env_runners-0", "num_envs_per_env_runner-0"}),
        ("slow-env-4", {"runners-0"}),
        ("appo", set()),
        ("tune", {"swimlane-3"}),
    ],
)
def test_the_page_shows_the_summarys_figures(watched, stored, name, charts):
    results, page = open_report(watched, stored(name))
    training = results.summary.trainings[0]

    assert drawn(page) >= {"swimlane-0", "iterations-0", "cpu", "memory", *charts}
    assert page.inner_text("#training-0 dd") == number(training.typical.steps_per_second)
    largest = training.typical.stages[0]
    row = page.inner_text("#budget-0 tr").split("\t")
    assert row[:2] == [largest.stage, duration(largest.seconds)]
    heights = page.evaluate("document.getElementById('iterations-0').data.map(trace => trace.y)")
    seconds = [iteration.seconds for iteration in training.iterations]
    assert list(map(sum, zip(*heights, strict=True))) == pytest.approx(seconds, rel=1e-3)
    finding = next(each for each in results.summary.findings if each.training == training.label)
    assert finding.message in page.inner_text(".finding h3")
    assert page.get_attribute(".finding a", "href") == f"vscode://file{finding.file}:{finding.line}"


def test_sixty_runners_in_light_and_dark(watched, tmp_path):
    with run_directory(tmp_path) as make:
        take_turns(make, [0.002 + 0.0001 * n for n in range(60)], 20)
    _, page = open_report(watched, tmp_path)
    drawn(page)
    paper = "document.getElementById('runners-0').layout.paper_bgcolor"

    assert len(page.evaluate("document.getElementById('runners-0').data[0].x")) == 60
    assert "env runner 60" in page.text_content("#swimlane-0")
    light = page.evaluate(paper)
    page.click("#theme")
    assert page.evaluate(paper) != light


@contextlib.contextmanager
def viewing(directory, env=None):
    with subprocess.Popen(
        [*RLTRACE, "view", "--no-browser", directory], stdout=subprocess.PIPE, text=True, env=env
    ) as view:
        try:
            yield view.stdout.readline().split()[-1], view.stdout
        finally:
            view.terminate()


def open_timeline(watched, address):
    page = watched(f"{address}timeline")
    page.wait_for_function("window.app?.trace && !app.isLoadingTrace", timeout=120_000)
    return page


def test_view_opens_on_a_typical_iteration(watched, stored):
    with viewing(stored("cartpole")) as (address, _):
        assert watched(address).get_attribute("a.button", "href") == "/timeline"
        page = open_timeline(watched, address)
        page.wait_for_function(
            "app.trace.workspace.flatTracks.some(t => t.expanded && /^env runner 1/.test(t.name))"
        )
        start, seconds = page.evaluate(
            "(view => [Number(view.start.toTime()) / 1e9, view.duration / 1e9])"
            "(app.trace.timeline.visibleWindow)"
        )
        pinned = page.evaluate("app.trace.workspace.pinnedTracks.map(track => track.name)")

    iterations = rltrace.load(stored("cartpole")).summary.trainings[0].iterations
    (shown,) = [
        each
        for each in iterations
        if start < each.start < each.start + each.seconds < start + seconds
    ]
    assert not shown.warmup
    assert pinned == ["overview"]


def test_view_serves_nothing_else_and_to_no_one_else(stored):
    with viewing(stored("cartpole"), {"SSH_CONNECTION": "1"}) as (address, output):
        port = urlsplit(address).port

        def status(path, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            assert response.getheader("Access-Control-Allow-Origin") is None
            return response.status

        assert status("/trace.json.gz") == status("/", Host="localhost:9000") == 200
        assert (
            status("/", Host="example.invalid")
            == status("/", Origin="http://example.invalid")
            == 403
        )
        for path in ("/raw/run.json", "/perfetto/../__init__.py", "/perfetto/%2e%2e/main.py"):
            assert status(path) == 404
        output.readline()
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in output.readline()


def test_a_hostile_name_stays_text_everywhere(watched, tmp_path):
    script = f"import time, rltrace\nwith rltrace.span({HOSTILE!r}): time.sleep(1.5)"
    (tmp_path / "train.py").write_text(script, encoding="utf-8")
    run = record(tmp_path, "--stacks", "train.py")
    assert HOSTILE in run.result.stderr

    _, page = open_report(watched, run.directory)
    assert "flame" in drawn(page)
    assert HOSTILE in page.inner_text(".budget")
    assert HOSTILE in page.text_content("#flame")
    assert page.locator("main b").count() == 0

    with viewing(run.directory) as (address, _):
        names = open_timeline(watched, address).evaluate(RUN_QUERY, "select name from slice")
    assert [HOSTILE] in json.loads(names)


def test_a_notebook_shows_the_page(watched, stored, tmp_path):
    (tmp_path / "cell.html").write_text(
        f"<meta charset=utf-8>{rltrace.load(stored('cartpole'))._repr_html_()}", "utf-8"
    )
    frame = watched((tmp_path / "cell.html").as_uri()).frame_locator("iframe")
    assert frame.locator("h1").inner_text().startswith("Sampling takes")


@pytest.mark.skipif(not SPEEDSCOPE.exists(), reason="./dev installs speedscope, given npm")
def test_speedscope_opens_the_cpuprofile(browser, stored):
    results = rltrace.load(stored("cartpole"))

    with serving(SPEEDSCOPE) as (origin, files), contextlib.closing(browser.new_page()) as page:
        files["/env_runner.cpuprofile"] = str(
            results.directory / "profiles" / "env_runner.cpuprofile"
        )
        page.goto(f"{origin}/index.html#profileURL={origin}/env_runner.cpuprofile&view=sandwich")
        row = page.locator("tr", has_text="inference").first.inner_text()

    seconds = results.summary.processes[1].phases["inference"].seconds
    assert row.startswith(f"{seconds:.2f}s")
